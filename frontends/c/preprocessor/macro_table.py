"""Which macros are defined at each point of preprocessing, and how sure that is."""

from __future__ import annotations

import re

from polyopt.frontends.c import library
from polyopt.frontends.c.preprocessor import system_macros
from polyopt.frontends.c.preprocessor.lexer import Token
from polyopt.frontends.c.preprocessor.macros import Macro
from polyopt.frontends.c.preprocessor.source import Change, Doubt, Source

_QUALIFIERS = re.compile(r"_*(restrict|inline|forceinline|extension)_*")
_ANNOTATIONS = frozenset({"_Pragma", "__pragma", "__attribute__", "__declspec", "_Alignas"})
MEANINGFUL_ATTRIBUTE = re.compile(r"_*(vector_size|ext_vector_type|mode|alias|cleanup)_*")


class MacroTable:
    """`macros` follows the guesses. The three public flags say what kind of branch is being read."""

    def __init__(self, source: Source, triple: str) -> None:
        self.macros: dict[str, Macro] = {}
        self.code_doubts: dict[str, Doubt] = {}  # of the macros whose doubt would change what code means
        self.is_active = True
        self.is_conditional = False
        self.doubt: Doubt | None = None  # about whether the compiler reads this branch
        self._source = source
        self._never = system_macros.never_defined(triple)
        self._doubts: dict[str, Doubt] = {}
        self._undefined: set[str] = set()  # since the last header that was skipped
        self._denied: set[str] = set()  # by -U
        self._pushed: dict[str, list[tuple[Macro | None, Doubt | None]]] = {}
        self._headers: dict[str, bool] = {}  # the system's, and whether each was surely included
        self._unknown_header = ""
        for macro in system_macros.predefined(triple):
            self.set(macro.name, macro)

    def deny(self, name: str) -> None:
        self.set(name, None)
        self._denied.add(name)

    def set(self, name: str, macro: Macro | None, doubt: Doubt | None = None) -> None:
        if doubt := doubt or self.doubt:
            self._doubts[name] = doubt
            if not (self._is_hint(macro) and self._is_hint(self.macros.get(name))):
                self.code_doubts[name] = doubt
            else:
                self._source.hints[name] = doubt
        elif self.is_active:
            self._doubts.pop(name, None)
            self.code_doubts.pop(name, None)
        if self.is_active and macro:
            self.macros[name] = macro
        elif self.is_active:
            self.macros.pop(name, None)
            self._undefined.add(name)
        source = self._source
        source.changes.append(Change(len(source.tokens), name, self.macros.get(name), self.is_conditional))

    def _is_hint(self, macro: Macro | None) -> bool:
        """Whether it makes no difference to what code computes, like `restrict` or a hint to the compiler."""
        if macro is None or macro.body is None:
            return macro is None or macro.name not in library.GENERIC
        depth, is_annotation = 0, False
        is_inline = any("inline" in token.value for token in macro.body)
        for word in (token.value for token in macro.body if not (is_inline and token.value == "static")):
            if MEANINGFUL_ATTRIBUTE.fullmatch(word) or not (depth or (is_annotation and word == "(")):
                inner = self.macros.get(word)
                is_wrapper = bool(inner and inner.body and inner.body[0].value == "_Pragma")
                is_annotation = word in _ANNOTATIONS or (is_wrapper and word not in self.code_doubts)
                if not is_annotation and not _QUALIFIERS.fullmatch(word):
                    return False
            depth += (word == "(") - (word == ")")
        return True

    def push(self, name: str, place: Token) -> None:
        doubt = self.doubt or self.doubt_about(name, place)
        if self.is_active or self.doubt:
            self._pushed.setdefault(name, []).append((self.macros.get(name), doubt))

    def pop(self, name: str) -> None:
        pushed = self._pushed.get(name, [])
        doubt = self.doubt or next((doubt for _, doubt in pushed if doubt), None)
        if not self.is_active and not self.doubt:
            self.set(name, None)
        elif pushed:
            self.set(name, pushed.pop()[0], doubt)
            if doubt:  # the compiler's stack may be of another height
                pushed[:] = [(macro, doubt) for macro, _ in pushed]

    def skip_header(self, name: str, is_sure: bool = True) -> None:
        """Define what the header would."""
        header = system_macros.HEADERS.get(name)
        if self._headers.get(name) or (not is_sure and name in self._headers):
            return
        self._undefined.clear()
        if header is None:
            self._unknown_header = self._unknown_header or name
            return
        self._headers[name] = is_sure and not self.doubt
        is_narrow = any(each in self.macros for each in system_macros.NARROWING)
        is_narrow &= not any(each in self.macros for each in system_macros.WIDENING)
        for macro in system_macros.macros_of(name, self._source.char) if is_sure else ():
            current = self.macros.get(macro.name)
            is_vague = not (macro.body or macro.values or macro.name in library.constants(self._source.char))
            is_settled = current and is_vague and macro.name not in library.GENERIC  # as by -DBUFSIZ=512
            if not is_settled and not (is_narrow and macro.name.startswith("M_")):
                conditional, self.is_conditional = self.is_conditional, False
                self.set(macro.name, macro)
                self.is_conditional = conditional
        for other in header.includes.split():
            self.skip_header(other, is_sure)
        for other in header.may_include.split():
            self.skip_header(other, False)

    def doubt_about(self, name: str, place: Token) -> Doubt | None:
        """Why it is not known whether the name is a macro, or which."""
        if name in self._doubts:
            return self._doubts[name]
        if (
            name in self.macros
            or name in self._undefined
            or name in self._denied
            or self._never.fullmatch(name)
        ):
            return None
        if system_macros.RESERVED.fullmatch(name):
            why = "that is up to the compiler, its flags and its headers"
        elif header := next((each for each in self._headers if self._may_define(each, name)), None):
            why = f"{header} defines it on some systems"
        elif self._unknown_header:
            why = f"{self._unknown_header} may define it, and was not found with -I"
        else:
            return None
        return Doubt(
            f"cannot tell whether {name} is defined: {why}. Settle it with -D{name}=... or -U{name}", place
        )

    def _may_define(self, header: str, name: str) -> bool:
        is_listed = any(macro.name == name for macro in system_macros.macros_of(header, self._source.char))
        return is_listed or bool(re.fullmatch(system_macros.HEADERS[header].may_define, name))
