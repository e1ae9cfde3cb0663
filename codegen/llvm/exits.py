"""How a `While` is left: by a jump, or by one lane after another."""

from __future__ import annotations

from polyopt.codegen.llvm.builder import Builder, Value


class Exit:
    """`entering` is the mask with which the lanes of a masked loop begin."""

    def __init__(self, code: Builder, entering: Value | None = None) -> None:
        self.label = code.fresh("done")
        self.is_masked = entering is not None
        self._wholes: set[Value] = set()
        self._code = code
        pieces = code.pieces(entering) if entering else []
        self._places = [(piece, code.let(f"alloca {piece.type}", at_entry=True)) for piece in pieces]
        if entering:
            self._keep(entering)

    def staying(self) -> Value:
        code = self._code
        loaded = [like._replace(text=code.let(f"load {like.type}, ptr {at}")) for like, at in self._places]
        self._wholes.add(mask := code.from_pieces(loaded))
        return mask

    def is_whole(self, mask: Value | None) -> bool:
        """Whether every lane that is still in the loop is on."""
        return mask in self._wholes

    def leave(self, mask: Value | None) -> None:
        code = self._code
        if self.is_masked and mask and not self.is_whole(mask):
            self._keep(code.binary("and", self.staying(), code.negation(mask)))
        else:
            code.jump(self.label)
            code.begin(code.fresh("unreachable"))

    def leave_unless(self, condition: Value) -> None:
        stay = self._code.fresh("stay")
        self._code.branch(condition, stay, self.label)
        self._code.begin(stay)

    def _keep(self, mask: Value) -> None:
        for piece, (_, at) in zip(self._code.pieces(mask), self._places, strict=True):
            self._code.do(f"store {piece}, ptr {at}")
