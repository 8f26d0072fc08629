"""A process that has not loaded TensorFlow may fork at any moment."""

from tests.standalone.processes import run_without_tensorflow


def test_a_child_gets_the_locks_of_other_threads_and_keeps_its_own():
    run_without_tensorflow("""
        from tfcy._platform.locks import ForkSafeLock
        theirs, ours = ForkSafeLock(), ForkSafeLock()
        thread = threading.Thread(target=theirs.__enter__)
        thread.start()
        thread.join()

        def check():
            with theirs, theirs:
                pass
            ours.__exit__()  # this raises unless the thread holds it

        with ours:
            in_child(check)
    """)


def test_a_child_forked_during_threaded_calls_starts_its_own_threads():
    run_without_tensorflow("""
        from tfcy._platform.cpus import usable_cpus
        model, x = tfcy.load(DIGITS), images(20_000).astype("f8")
        expected, stop = model(x), threading.Event()

        def keep_busy():
            while not stop.is_set():
                model(x)

        def check():
            assert_same(model(x), expected)
            assert len(os.listdir("/proc/self/task")) >= min(usable_cpus(), 2)
            model.close()

        in_child(check)
        thread = threading.Thread(target=keep_busy)
        thread.start()
        try:
            for _ in range(20):
                in_child(check)
        finally:
            stop.set()
            thread.join()
    """)


def test_a_batcher_works_in_a_child_and_leaves_pending_requests_to_the_parent():
    run_without_tensorflow("""
        model, x = tfcy.load(DIGITS), images(2)
        expected = model(x)
        batcher, closed = tfcy.Batcher(model, 2, max_wait=60), tfcy.Batcher(model)
        closed.close()
        assert_same(batcher(x), expected)
        loop = asyncio.new_event_loop()
        other = tfcy.Batcher(model, max_wait=60)
        task = loop.create_task(other.run_async(x))
        loop.run_until_complete(asyncio.sleep(0))
        pending = batcher.submit(x[:1])

        def check():
            for wait in (pending.result, lambda: loop.run_until_complete(task)):
                with pytest.raises(tfcy.errors.UnavailableError, match="only the parent"):
                    wait()
            assert_same(batcher(x), expected)
            assert_same(batcher.submit(x).result(), expected)
            assert_same(asyncio.run(batcher.run_async(x)), expected)
            assert batcher.stats().batch_sizes == {2: 3}
            other.close()
            for refusing in (closed, other):
                with pytest.raises(tfcy.errors.UnusableSessionError, match="batcher is closed"):
                    refusing(x)
            in_child(lambda: assert_same(batcher(x), expected))
            batcher.close()

        in_child(check)
        batcher.close()
        other.close()
        assert pending.result()["digit"] == expected["digit"][0]
        assert_same(loop.run_until_complete(task), expected)
        loop.close()
    """)


def test_a_child_forked_while_a_batcher_is_busy():
    run_without_tensorflow("""
        signature, x = tfcy.load(DIGITS).default_signature, images(3)
        expected, stop = signature(x), threading.Event()
        batcher = tfcy.Batcher(signature, workers=2)

        def check():
            results = [batcher(x), batcher.submit(x).result(), *signature.map([x, x], 2)]
            results.append(asyncio.run(signature.run_async(x)))
            assert_same(results, [expected] * 5, rtol=1e-4, atol=1e-6)

        def keep_busy():
            while not stop.is_set():
                check()

        check()
        threads = [threading.Thread(target=keep_busy) for _ in range(3)]
        for thread in threads:
            thread.start()
        try:
            for _ in range(30):
                in_child(lambda: (check(), batcher.close()))
        finally:
            stop.set()
            for thread in threads:
                thread.join()
        batcher.close()
    """)


def test_a_stream_that_has_begun_stays_with_the_parent():
    run_without_tensorflow("""
        signature, x = tfcy.load(DIGITS).default_signature, images(3)
        expected = signature(x)
        begun, fresh = signature.map([x] * 9), signature.map([x] * 9)
        next(begun)

        def check():
            assert_same(list(fresh), [expected] * 9)
            with pytest.raises(tfcy.errors.UnavailableError, match="only the parent"):
                next(begun)

        in_child(check)
        assert_same(list(begun), [expected] * 8)
    """)
