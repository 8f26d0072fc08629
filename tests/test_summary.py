import errno
import io
import pickle
import threading
import wave

import numpy as np
import pytest
from PIL import Image

import tfcy
from tests.oracle import training_cases as cases
from tests.support import DIGITS, assert_same, invalid, run_python
from tfcy import errors, ops, summary


def read(*folders):
    """Return what TensorBoard finds in each: the summaries by tag, and the graph's node names."""
    printed = run_python(
        """
        import pickle, sys
        sys.modules["tensorflow"] = None  # which it would import, slowly, if it could
        from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
        from tensorboard.util.tensor_util import make_ndarray
        def found(folder):
            events = EventAccumulator(folder, tensor_size_guidance={}).Reload()
            tags = {"graph": events.Tags()["graph"] and [n.name for n in events.Graph().node]}
            for tag in set(events.Tags()["tensors"]) - {"__run_graph__"}:
                about = events.SummaryMetadata(tag)
                values = {e.step: make_ndarray(e.tensor_proto) for e in events.Tensors(tag)}
                tags[tag] = about.plugin_data.plugin_name, about.SerializeToString(), values
            return tags
        print(pickle.dumps(list(map(found, sys.argv[1:]))).hex())
        """,
        *folders,
        prelude="",
    )
    return pickle.loads(bytes.fromhex(printed.stdout))


def test_tensorboard_reads_what_it_reads_from_tensorflow(files, tmp_path):
    cases.write_summaries(summary, tmp_path)
    ours, theirs = read(tmp_path, files / "events")
    assert ours.keys() == theirs.keys()
    for tag in ours.keys() - {"graph"}:
        assert ours[tag][:2] == theirs[tag][:2]
        assert_same(ours[tag][2], theirs[tag][2], rtol=1e-12)
    plugins = {found[0] for found in ours.values() if found}
    assert plugins == {"scalars", "histograms", "images", "audio", "text"}
    assert Image.open(io.BytesIO(ours["bytes"][2][7][-1])).size == (6, 4)
    with wave.open(io.BytesIO(ours["tone"][2][7][0])) as sound:
        assert (sound.getframerate(), sound.getnframes(), sound.getnchannels()) == (8000, 80, 2)


def test_functions_graphs_and_threads(tmp_path):
    step = tfcy.Variable(0)

    @tfcy.function(input_signature=[tfcy.TensorSpec([None, None, None, 1])])
    def log(x):
        step.assign_add(1)
        summary.scalar("mean", ops.reduce_mean(x))
        summary.histogram("values", [x, x / 0], buckets=2)
        summary.image("image", x)
        summary.audio("audio", x[0], 100)
        summary.text("size", ops.strings.as_string(ops.size(x)))

    answers = []
    with summary.create_file_writer(tmp_path / "new") as writer, writer.as_default(step):
        log(np.float32([[[[0], [1], [1], [1]]]]))
        log(np.zeros((2, 1, 1, 1), np.float32))
        assert summary.graph(model := tfcy.load(DIGITS))
        thread = threading.Thread(target=lambda: answers.append(summary.scalar("other", 1)))
        thread.start()
        thread.join()
    [found] = read(tmp_path / "new")
    assert found.pop("graph") == [op.name for op in model.graph.get_operations()]
    values = {tag: steps for tag, (_, _, steps) in found.items()}
    assert (answers, values["mean"], values["size"]) == (
        [False],
        {1: 0.75, 2: 0},
        {1: b"4", 2: b"2"},
    )
    assert values["values"][1].tolist() == [[0, 0.5, 1], [0.5, 1, 3]]
    assert (len(values["image"][2]), values["audio"][2].shape) == (4, (1,))


def test_a_writer_is_flushed_when_dropped_and_at_exit(tmp_path):
    run_python(
        """
        import sys
        for folder in sys.argv[1:]:
            tfcy.summary.create_file_writer(folder, max_queue=100).set_as_default(step=3)
            tfcy.summary.scalar("a", 2)
        """,
        *(folders := [tmp_path / "dropped", tmp_path / "kept"]),
    )
    assert [found["a"][2] for found in read(*folders)] == [{3: 2}] * 2


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: summary.scalar("a", 1), "'a': it needs a step"),
        (lambda: summary.scalar("a", 1, 0.5), "step must be an integer"),
        (lambda: summary.scalar("a", [1, 2], 0), "rank 0"),
        (lambda: summary.scalar("a", "1", 0), "real numbers"),
        (lambda: summary.scalar(None, 1, 0), "must be text"),
        (lambda: summary.text("a", 1, 0), "'a'"),
        (lambda: summary.histogram("a", [1], 0, buckets=0), "buckets"),
        (lambda: summary.image("a", np.zeros((2, 2, 3)), 0), "rank 4"),
        (lambda: summary.image("a", np.zeros((1, 2, 2, 3), int), 0), "uint8 or floats"),
        (lambda: summary.image("a", np.zeros((1, 0, 2, 3)), 0), "holds nothing"),
        (lambda: summary.image("a", np.zeros((1, 2, 2, 5)), 0), "channels"),
        (lambda: summary.audio("a", np.zeros((1, 2, 1)), 0, 0), "sample_rate"),
        (lambda: summary.graph("text"), "expected a GraphDef"),
        (lambda: summary.create_file_writer("unused", filename_suffix="/x"), "name of a file"),
    ],
)
def test_mistakes_are_named(tmp_path, mistake, message):
    with summary.create_file_writer(tmp_path) as writer, writer.as_default(), invalid(message):
        mistake()


def test_flush_writes_what_is_waiting(tmp_path):
    with summary.create_file_writer(tmp_path, max_queue=100) as writer, writer.as_default(0):
        [file] = tmp_path.iterdir()
        summary.text("note", "waiting")
        assert b"waiting" not in file.read_bytes()
        summary.flush()
        assert b"waiting" in file.read_bytes()


def test_a_closed_writer_and_a_bad_folder_are_named(tmp_path):
    with (writer := summary.create_file_writer(tmp_path)).as_default(0):
        writer.close()
        writer.close()
        with pytest.raises(errors.FailedPreconditionError, match="closed"):
            summary.scalar("a", 1)
    with pytest.raises(errors.OpError, match=r"events\.out"):
        summary.create_file_writer(next(tmp_path.iterdir()) / "inside a file")


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("max_queue", [0, 100])
def test_no_summary_is_lost_in_silence(tmp_path, traced, max_queue):
    """Each limit makes another write fail, and is lifted before the writer is closed."""
    code = f"""
        import errno
        def write(folder, room):
            with tfcy.summary.create_file_writer(folder, {max_queue}) as writer:
                writer.set_as_default(0)
                note = lambda: tfcy.summary.text("note", "x" * 5000)
                note = tfcy.function(note) if {traced} else note
                limit = next(folder.iterdir()).stat().st_size + room
                resource.setrlimit(resource.RLIMIT_FSIZE, (limit, -1))
                try:
                    note(), note(), {max_queue} and writer.flush()
                finally:
                    resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
        write(Path(sys.argv[1], "roomy"), 11_000)
        for room in range(0, 10_000, 700):
            with pytest.raises(OSError) as caught:
                write(Path(sys.argv[1], str(room)), room)
            assert caught.value.errno in (errno.EFBIG, errno.ENOSPC)
    """
    run_python(code, tmp_path)


def test_an_op_that_finds_no_room_raises_an_os_error():
    with pytest.raises(OSError, match="/dev/full; No space left") as caught:
        ops.io.write_file("/dev/full", "x")
    copy = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(copy, errors.ResourceExhaustedError)
    assert (copy.errno, copy.message) == (errno.ENOSPC, str(caught.value))
