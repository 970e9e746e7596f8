"""Keeping a streamed reply whole, though its deltas may be sent twice or not at all."""

from collections.abc import Iterator

from ._kit import Json

# The type of each delta, and that of the block which it is a piece of.
_BLOCKS = {"thinking_delta": "thinking", "text_delta": "text"}


class ShownReply:
    """What the reader has been given of one reply. That is always the start of the reply."""

    def __init__(self) -> None:
        self._shown: dict[str, list[str]] = {kind: [] for kind in _BLOCKS}
        self._to_skip = dict.fromkeys(_BLOCKS, "")
        self._is_lost = False

    def rewind(self) -> None:
        """The deltas that follow begin at the reply's start."""
        self._to_skip = {kind: "".join(pieces) for kind, pieces in self._shown.items()}
        self._is_lost = False

    def lose_track(self) -> None:
        """Deltas were dropped, so later ones are held back, and the message fills the gap."""
        self._is_lost = True

    def unseen(self, kind: str, text: str) -> str:
        """The part of a delta to pass on."""
        repeated = self._to_skip[kind][: len(text)]
        self._is_lost |= not text.startswith(repeated)
        if self._is_lost:
            return ""
        self._to_skip[kind] = self._to_skip[kind][len(repeated) :]
        self._shown[kind].append(text[len(repeated) :])
        return self._shown[kind][-1]

    def missing(self, content: str | list[Json]) -> Iterator[tuple[str, str]]:
        """The deltas that complete what was shown, now that the whole reply is known."""
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        for kind, name in _BLOCKS.items():
            whole = "".join(block[name] for block in blocks if block.get("type") == name)
            shown = "".join(self._shown[kind])
            if whole.startswith(shown) and whole != shown:
                yield kind, whole[len(shown) :]
