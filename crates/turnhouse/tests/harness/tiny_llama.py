"""Llama models of a few kilobytes, whose replies a test knows beforehand."""

import json
import re
import struct
from itertools import pairwise

import numpy as np

START, END = "<|start|>", "<|end|>"
CONTROLS = [START, END, "<tool_call>", "</tool_call>", "<|python_tag|>"]

PLAIN = (
    "{% for m in messages %}<|start|>{{ m.role }} {{ m.content }}{{ eos_token }}{% endfor %}"
    "<|start|>assistant>"
)
WITH_TOOLS = (
    "{% for t in tools or [] %}[{{ t.function.name }}]{% endfor %}"
    "{% for m in messages %}<|start|>{{ m.role }} {{ m.content }}"
    "{% for c in m.tool_calls %}<tool_call>{{ c.function | tojson }}</tool_call>{% endfor %}"
    "{{ eos_token }}{% endfor %}"
    "<|start|>assistant{{ '!' if messages[-1].role == 'tool' else '>' }}"
)


def spell(piece):
    """Byte-level tokenizers write each byte as a printable character."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printable]
    return "".join(chr(b if b in printable else 256 + others.index(b)) for b in piece)


def safetensors(tensors, dtype):
    header, data = {}, b""
    for name, tensor in tensors.items():
        wide = tensor.astype("<f4")
        raw = {"F32": wide, "F16": wide.astype("<f2"), "BF16": wide.view("<u2")[..., 1::2]}[dtype]
        offsets = [len(data), len(data) + raw.nbytes]
        header[name] = {"dtype": dtype, "shape": tensor.shape, "data_offsets": offsets}
        data += raw.tobytes()
    encoded = json.dumps(header).encode()
    return struct.pack("<Q", len(encoded)) + encoded + data


class TinyLlama:
    """Random weights, with a bias for letters. `continuation` works out what it must say."""

    def __init__(self, template=PLAIN, pieces=(), **config):
        known = [bytes([byte]) for byte in range(256)] + [each.encode() for each in CONTROLS]
        self.pieces = list(dict.fromkeys([*known, *pieces]))
        self.tokenizer_config = {"chat_template": template, "eos_token": {"content": END}}
        self.generation_config = {}
        self.config = {
            "model_type": "llama",
            "vocab_size": len(self.pieces),
            "hidden_size": 32,
            "intermediate_size": 16,
            "num_hidden_layers": 2,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "head_dim": 8,
            "max_position_embeddings": 4096,
            "rope_theta": 500.0,
        } | config
        random = np.random.default_rng(1)
        # Sixty-fourths, which every weight type holds exactly.
        self.tensors = {
            name: random.integers(-32, 33, shape) / 64 + (len(shape) == 1)
            for name, shape in self.shapes().items()
        }
        head = self.tensors.get("lm_head.weight", self.tensors["model.embed_tokens.weight"])
        head[[not piece.isalpha() for piece in self.pieces]] /= 64

    @classmethod
    def saying(cls, *reply, after_tool=(), template=PLAIN, **config):
        """A model whose next token depends on the last alone, so each piece may come only once.

        A reply that ends with one of its earlier pieces never ends.
        """
        chains = [[">", *reply], ["!", *after_tool]]
        chains = [[p if isinstance(p, bytes) else p.encode() for p in chain] for chain in chains]
        model = cls(template, [*chains[0], *chains[1]], hidden_size=288, **config)
        for name, tensor in model.tensors.items():
            tensor[:] = "norm" in name
        np.fill_diagonal(model.tensors["model.embed_tokens.weight"], 1)
        for chain in chains:
            following = {chain[-1]: END.encode()} | dict(pairwise(chain))
            for piece, then in following.items():
                model.tensors["lm_head.weight"][model.id(then), model.id(piece)] = 1
        return model

    def id(self, piece):
        return self.pieces.index(piece if isinstance(piece, bytes) else piece.encode())

    def shapes(self):
        c = self.config
        hidden, inner, table = c["hidden_size"], c["intermediate_size"], c["vocab_size"]
        queries, keys = (
            c[f"num_{kind}_heads"] * c["head_dim"] for kind in ("attention", "key_value")
        )
        layer = {
            "input_layernorm": (hidden,),
            "self_attn.q_proj": (queries, hidden),
            "self_attn.k_proj": (keys, hidden),
            "self_attn.v_proj": (keys, hidden),
            "self_attn.o_proj": (hidden, queries),
            "post_attention_layernorm": (hidden,),
            "mlp.gate_proj": (inner, hidden),
            "mlp.up_proj": (inner, hidden),
            "mlp.down_proj": (hidden, inner),
        }
        shapes = {"model.embed_tokens": (table, hidden), "model.norm": (hidden,)}
        for index in range(c["num_hidden_layers"]):
            shapes |= {f"model.layers.{index}.{name}": shape for name, shape in layer.items()}
        if not c.get("tie_word_embeddings"):
            shapes["lm_head"] = (table, hidden)
        return {f"{name}.weight": shape for name, shape in shapes.items()}

    def files(self, dtype="F32", shards=1):
        byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
        flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
        vocabulary = {spell(piece): id for id, piece in enumerate(self.pieces)}
        documents = {
            "config.json": self.config,
            "generation_config.json": self.generation_config,
            "tokenizer_config.json": self.tokenizer_config,
            "tokenizer.json": {
                "added_tokens": [
                    {"id": self.id(text), "content": text, "special": "|" in text} | flags
                    for text in CONTROLS
                ],
                "pre_tokenizer": byte_level,
                "decoder": byte_level,
                "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
            },
        }
        names = [f"model-{n}.safetensors" for n in range(shards)]
        names = names if shards > 1 else ["model.safetensors"]
        homes = {tensor: names[n % shards] for n, tensor in enumerate(self.tensors)}
        if shards > 1:
            documents["model.safetensors.index.json"] = {"weight_map": homes}
        return {name: json.dumps(document).encode() for name, document in documents.items()} | {
            name: safetensors({k: v for k, v in self.tensors.items() if homes[k] == name}, dtype)
            for name in names
        }

    def encode(self, *parts):
        """A string may hold control tokens. Bytes are plain text."""
        ids = []
        for part in parts:
            if isinstance(part, bytes):
                ids += part
                continue
            for piece in re.split(f"({'|'.join(map(re.escape, CONTROLS))})", part):
                ids += [self.id(piece)] if piece in CONTROLS else piece.encode()
        return ids

    def continuation(self, *prompt, tokens):
        ids = self.encode(*prompt)
        for _ in range(tokens):
            logits = self.logits(ids)
            second, best = np.argsort(logits)[-2:]
            assert logits[best] - logits[second] > 1e-3, "too close for rounding not to matter"
            ids.append(best)
        return b"".join(self.pieces[id] for id in ids[-tokens:]).decode()

    def logits(self, ids):
        """The architecture in its plainest form: no cache, no chunks, 64 bits."""
        size, count = self.config["head_dim"], len(ids)
        group = self.config["num_attention_heads"] // self.config["num_key_value_heads"]
        turn = np.exp(1j * np.outer(range(count), self.frequencies()))

        def norm(x, weight):
            return x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-6) * weight

        def rotate(x):
            turned = (x[..., : size // 2] + 1j * x[..., size // 2 :]) * turn
            return np.concatenate([turned.real, turned.imag], -1)

        embeddings = self.tensors["model.embed_tokens.weight"]
        x = embeddings[ids]
        for index in range(self.config["num_hidden_layers"]):
            layer = {k.split(".")[-2]: v for k, v in self.tensors.items() if f".{index}." in k}
            normed = norm(x, layer["input_layernorm"])
            q, k, v = (
                (normed @ layer[f"{part}_proj"].T).reshape(count, -1, size).swapaxes(0, 1)
                for part in "qkv"
            )
            scores = rotate(q) @ rotate(k).repeat(group, 0).swapaxes(1, 2) / np.sqrt(size)
            shares = np.tril(np.exp(scores))
            mixed = shares / shares.sum(-1, keepdims=True) @ v.repeat(group, 0)
            x = x + mixed.swapaxes(0, 1).reshape(count, -1) @ layer["o_proj"].T
            normed = norm(x, layer["post_attention_layernorm"])
            gate, up = normed @ layer["gate_proj"].T, normed @ layer["up_proj"].T
            x = x + (gate / (1 + np.exp(-gate)) * up) @ layer["down_proj"].T
        head = self.tensors.get("lm_head.weight", embeddings)
        return head @ norm(x[-1], self.tensors["model.norm.weight"])

    def frequencies(self):
        rope = self.config.get("rope_parameters") or self.config.get("rope_scaling") or {}
        size, theta = self.config["head_dim"], rope.get("rope_theta", self.config["rope_theta"])
        plain = theta ** (-np.arange(0, size, 2) / size)
        stretched = plain / rope.get("factor", 1)
        if rope.get("rope_type") != "llama3":
            return stretched
        waves = rope["original_max_position_embeddings"] * plain / (2 * np.pi)
        kept = np.interp(waves, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
        return kept * plain + (1 - kept) * stretched
