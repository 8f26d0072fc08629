"""Pretrained models from Hugging Face's hub, as SavedModels with some requests for each.

    python -m bench.exports NAME

The models are written once, under build/bench. That needs these packages:

    pip install transformers==4.49.0    # later ones cannot read the weights into TensorFlow
    pip install --no-deps tf-keras      # of TensorFlow's version; it would replace tensorflow-cpu
"""

import os
import subprocess
import sys

import numpy as np

from bench import workloads

_PROSE = """
A river does most of its work in a few days of each year. For months it runs low and clear, and the
stones on its bed stay where they are. Then the snow melts, or a storm settles over the hills, and
in one night the water moves more gravel than it has since the last flood. People who live beside it
learn to read the signs: a change of colour, a branch going past, a new note in the sound under the
bridge. Engineers prefer numbers, so they paint a scale on a pier and write down the level every
morning at eight. After fifty years the notebooks can tell them how high to build a wall, though not
in which spring it will be needed. The farmers downstream keep no notebooks, but their barns all
stand on the same contour, a little above the highest mark that anyone's grandmother could remember.
"""
_TOKENS = dict.fromkeys(("input_ids", "attention_mask"), ((None, None), "int32"))


def _save(network, function, path, specs):
    import tensorflow as tf

    root = tf.Module()
    root.network_variables = list(network.variables)
    named = [tf.TensorSpec(shape, dtype, key) for key, (shape, dtype) in specs.items()]
    tf.saved_model.save(root, path, tf.function(function).get_concrete_function(*named))


def _sentences(tokenizer, rows, length):
    """Return different passages, padded to `length`. They shrink from that to about a third."""
    words = _PROSE.split() * 2
    starts = np.linspace(0, len(words) // 2, rows, endpoint=False, dtype=int)
    sizes = np.linspace(length, length // 3, rows, dtype=int)
    passages = [
        tokenizer(" ".join(words[start:]), truncation=True, max_length=int(size))
        for start, size in zip(starts, sizes, strict=True)
    ]
    padded = tokenizer.pad(passages, padding="max_length", max_length=length)
    return {key: np.array(padded[key], np.int32) for key in _TOKENS}


def _minilm(path):
    import tensorflow as tf
    import transformers

    source = "sentence-transformers/all-MiniLM-L6-v2"
    network = transformers.TFBertModel.from_pretrained(source)

    def sentence_vector(ids, mask):
        tokens = network(ids, attention_mask=mask)[0]
        counted = tf.expand_dims(tf.cast(mask, tokens.dtype), -1)
        mean = tf.reduce_sum(tokens * counted, axis=1) / tf.reduce_sum(counted, axis=1)
        return {"embedding": tf.nn.l2_normalize(mean, axis=1)}

    _save(network, sentence_vector, path, _TOKENS)
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    shapes = (1, 16), (1, 128), (8, 64), (32, 32)
    return {f"{rows}x{length}": _sentences(tokenizer, rows, length) for rows, length in shapes}


def _resnet50(path):
    import transformers

    network = transformers.TFResNetForImageClassification.from_pretrained("microsoft/resnet-50")
    specs = {"pixel_values": ((None, 3, 224, 224), "float32")}
    _save(network, lambda pixels: {"logits": network(pixels).logits}, path, specs)
    return {"1": {"pixel_values": workloads.ordinary((1, 3, 224, 224))}}


def _gpt2_step(path):
    """The next token's logits, and the keys and values of all six layers with one more position."""
    import tensorflow as tf
    import transformers

    source = "distilbert/distilgpt2"
    network = transformers.TFGPT2LMHeadModel.from_pretrained(source)

    def next_token(ids, mask, past):
        layers = None if past is None else tf.unstack(past)
        result = network(ids, past_key_values=layers, attention_mask=mask, use_cache=True)
        return {"logits": result.logits[:, -1], "present": tf.stack(result.past_key_values)}

    _save(network, next_token, path, {**_TOKENS, "past": ((6, 2, None, 12, None, 64), "float32")})
    text = " ".join(_PROSE.split())
    ids = np.int32([transformers.AutoTokenizer.from_pretrained(source).encode(text)[:33]])
    mask = np.ones_like(ids)
    past = next_token(ids[:, :-1], mask[:, :-1], None)["present"].numpy()
    return {"1": {"input_ids": ids[:, -1:], "attention_mask": mask, "past": past}}


def _gpt2_generate(path):
    """The whole loop of greedy decoding, which transformers traces for one length of prompt."""
    import transformers

    source = "distilbert/distilgpt2"
    network = transformers.TFGPT2LMHeadModel.from_pretrained(source)

    def continuation(ids, mask):
        options = {"max_new_tokens": 16, "pad_token_id": network.config.eos_token_id}
        return {"sequences": network.generate(ids, attention_mask=mask, **options)}

    _save(network, continuation, path, dict.fromkeys(_TOKENS, ((None, 16), "int32")))
    text = " ".join(_PROSE.split())
    ids = np.int32([transformers.AutoTokenizer.from_pretrained(source).encode(text)[:16]])
    return {"1": {"input_ids": ids, "attention_mask": np.ones_like(ids)}}


def _t5_generate(path):
    """A translation: the encoder once, and then the whole loop of greedy decoding."""
    import transformers

    source = "google-t5/t5-small"
    network = transformers.TFT5ForConditionalGeneration.from_pretrained(source)

    def translation(ids, mask):
        return {"sequences": network.generate(ids, attention_mask=mask, max_new_tokens=16)}

    _save(network, translation, path, dict.fromkeys(_TOKENS, ((None, 32), "int32")))
    text = "translate English to German: " + " ".join(_PROSE.split())
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    ids = np.int32([tokenizer.encode(text, truncation=True, max_length=32)])
    return {"1": {"input_ids": ids, "attention_mask": np.ones_like(ids)}}


def _whisper_encoder(path):
    import transformers

    source = "openai/whisper-tiny"
    network = transformers.TFWhisperModel.from_pretrained(source).get_encoder()
    specs = {"input_features": ((None, 80, 3000), "float32")}
    _save(network, lambda features: {"states": network(features).last_hidden_state}, path, specs)
    rate = 16_000
    pitches = np.random.default_rng(0).uniform(100, 1000, 120).repeat(rate // 4)  # a tune of 30 s
    sound = np.sin(2 * np.pi * np.cumsum(pitches) / rate)
    extractor = transformers.WhisperFeatureExtractor.from_pretrained(source)
    features = extractor(sound, sampling_rate=rate)["input_features"]
    return {"1": {"input_features": np.array(features, np.float32)}}


MODELS = {
    "minilm": _minilm,
    "resnet50": _resnet50,
    "gpt2_step": _gpt2_step,
    "gpt2_generate": _gpt2_generate,
    "t5_generate": _t5_generate,
    "whisper_encoder": _whisper_encoder,
}


def _requests_folder(name):
    return workloads.CACHE / f"{name}.requests"


def _export(name):
    requests = MODELS[name](str(workloads.CACHE / name))
    partial = workloads.CACHE / f"{name}.partial"
    partial.mkdir(exist_ok=True)
    for label, inputs in requests.items():
        np.savez(partial / f"{label}.npz", **inputs)
    partial.replace(_requests_folder(name))


def saved_model(name):
    """Return the path of one of these models, or of those in `workloads`."""
    if name not in MODELS:
        return workloads.saved_model(name)
    if not _requests_folder(name).exists():
        # transformers makes its whole process use Keras 2.
        command = [sys.executable, "-m", "bench.exports", name]
        environment = {**os.environ, "HF_HUB_DISABLE_TELEMETRY": "1"}
        subprocess.run(command, cwd=workloads.ROOT, env=environment, check=True)
    return str(workloads.CACHE / name)


def request(name, shape="1"):
    """Return a pretrained model's inputs. MiniLM's shapes are rows by tokens, such as "8x64"."""
    saved_model(name)
    with np.load(_requests_folder(name) / f"{shape}.npz") as stored:
        return dict(stored)


if __name__ == "__main__":
    _export(sys.argv[1])
