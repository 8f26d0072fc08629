"""Requests are merged, queued and streamed in a process that has not loaded TensorFlow."""

from tests.standalone.processes import run_without_tensorflow, write_square_model


def test_every_way_to_run_many_requests():
    run_without_tensorflow("""
        signature = tfcy.load(DIGITS).default_signature
        values = [images(rows, rows) for rows in (1, 2, 40, 300)]
        values += [value.astype("f8") for value in values]
        requests = [{"image": value} for value in values]
        expected = [signature(request) for request in requests]

        async def gather(batcher):
            return await asyncio.gather(*map(batcher.run_async, requests))

        with tfcy.Batcher(signature, 64, 0.001, allowed_batch_sizes=[8, 64]) as batcher:
            for results in (
                signature.run_batch(requests),
                signature.run_batch(requests, merge=True),
                list(signature.map(iter(requests), 2)),
                list(map(batcher, requests)),
                [future.result() for future in list(map(batcher.submit, requests))],
                asyncio.run(gather(batcher)),
                asyncio.run(gather(signature)),
            ):
                assert_same(results, expected, rtol=1e-4, atol=1e-6)
    """)


def test_strings_are_merged_and_padded(tmp_path):
    code = """
        signature = tfcy.load(sys.argv[1]).default_signature
        requests = [
            {"x": floats(1, size), "words": [["w" * 30] * size], "mode": mode}
            for size, mode in [(1, "a" * 40), (2, "b" * 40), (3, "a" * 40), (1, "b" * 40)]
        ]
        requests[0]["words"] = tfcy.Tensor(requests[0]["words"])
        expected = [{"y": request["x"] ** 2} for request in requests]
        assert_same(signature.run_batch(requests * 2, merge=True), expected * 2)
        assert_same(list(signature.map(iter(requests))), expected)
        with tfcy.Batcher(signature, max_wait=60, pad_value={"x": 5, "words": "p" * 50}) as batcher:
            futures = list(map(batcher.submit, requests))
        assert batcher.stats().batch_sizes == {2: 2}  # one for each mode
        rows = [future.result()["y"].tolist() for future in futures]
        assert rows == [[[0, 25, 25]], [[0, 1]], [[0, 1, 4]], [[0, 25]]]
    """
    run_without_tensorflow(code, write_square_model(tmp_path))
