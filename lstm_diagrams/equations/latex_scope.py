"""Decide which symbols of LaTeX equations are signals, inputs, constants and parameters, and name them."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from lstm_diagrams.equations.latex_names import BOLD_FONTS, LETTER_COMMANDS, LatexSymbol
from lstm_diagrams.equations.latex_parser import LatexNode
from lstm_diagrams.equations.latex_tokens import LatexError
from lstm_diagrams.ir.declarations import Declarations, ParameterKind, TypesetName, infer_parameter_kind

type SymbolUse = Literal["applied", "called", "transposed", "elementwise", "other"]


class LatexDefinition(NamedTuple):
    symbol: LatexSymbol
    formals: tuple[str, ...]  # of a block
    tree: LatexNode
    start: int  # the offset of its left side


class Reference(NamedTuple):
    name: str
    lag: int = 0


def list_declared_names(declarations: Declarations) -> list[str]:
    """List the names that have no equation."""
    return [*declarations.inputs, *declarations.parameter_kinds, *declarations.constants]


class LatexScope:
    """The symbol table of one cell. `notation_problem` is set if an inferred meaning needs the user's confirmation."""

    def __init__(self, definitions: Sequence[LatexDefinition], declarations: Declarations, text: str) -> None:
        self._declarations, self._text = declarations, text
        self._declared_names = list_declared_names(declarations)
        table_keys = (*declarations.display_names, *declarations.shapes, *self._declared_names)
        self._table_keys = {key.replace("_", ""): key for key in table_keys}  # h_{1} and the key h1 are one name
        for key in table_keys:  # a cell's labels may print delta as Δ
            if f"\\{key}" in LETTER_COMMANDS and f"\\{key}" not in text:
                self._table_keys.setdefault(key.title(), key)
        self.parameter_kinds = dict(declarations.parameter_kinds)
        self.typeset_names: dict[str, TypesetName] = {}
        self.notation_problem: LatexError | None = None
        uses = [
            (node, use)
            for definition in definitions
            for node, use in _list_symbol_uses(definition.tree)
            if node.symbol.identifier not in definition.formals
        ]
        signals = [definition for definition in definitions if not definition.formals]
        self._timed = {self._get_key(d.symbol): d.symbol.time_offset or 0 for d in signals if _is_timed(d.symbol)}
        self._untimed = {self._get_key(d.symbol) for d in signals if not _is_timed(d.symbol)}
        self._untimed_uses = {self._get_key(node.symbol) for node, _ in uses if not _is_timed(node.symbol)}
        undefined = self._untimed_uses - {*self._untimed, *self._declared_names}
        self._primed_states = {key for key in undefined if f"{key}'" in self._untimed}
        self._input_key = self._find_input_key([node.symbol for node, _ in uses])
        input_symbols = [node.symbol for node, _ in uses if self._get_key(node.symbol) == self._input_key]
        self._has_timed_input = any(map(_is_timed, input_symbols))
        self._input_offset = max([0, *(symbol.time_offset or 0 for symbol in input_symbols)])
        self.signal_names = {self.get_signal_name(definition.symbol) for definition in signals}
        for definition in signals:
            self._check_left_side(definition)
            self._record_typesetting(self.get_signal_name(definition.symbol), definition.symbol)
        # A use that settles the kind of a parameter goes before the others.
        for node, use in sorted(uses, key=lambda pair: pair[1] in ("other", "called")):
            if self._find_reference(node) is None:
                self.parameter_kinds[self._get_parameter_name(node.symbol)] = self._infer_kind(node, use)
        # A weight vector that occurs only as in w^T x is a layer of one unit.
        other_names = {self.get_reference(node).name for node, use in uses if use != "transposed"}
        self.row_weights = self.parameter_kinds.keys() - {*declarations.parameter_kinds, *other_names}
        self.parameter_kinds |= dict.fromkeys(self.row_weights, "matrix")
        for node, _ in uses:
            self._record_use(node)
        for name in self.row_weights:
            typeset = self.typeset_names[name]
            self.typeset_names[name] = typeset._replace(superscript=typeset.superscript + r"\top")

    def _record_use(self, node: LatexNode) -> None:
        """Record the typeset form of the symbol `node`. Raise if it conflicts with another symbol of the same name."""
        name, symbol = self.get_reference(node).name, node.symbol
        plain_name = symbol._replace(superscript="").identifier
        is_power = symbol.superscript.isdigit() and plain_name in self.parameter_kinds
        if (
            name not in self._declared_names
            and name in self.parameter_kinds
            and (is_power or symbol.superscript[:1] == "-")
        ):
            raise LatexError(
                f"'{self._quote_source(node)}' may be a power or an inverse of a parameter. Write a power as a "
                f"product. If it is a separate parameter, declare '{name}' under [parameters].",
                node.start,
            )
        if name in self.parameter_kinds and _is_timed(symbol):
            symbol = symbol._replace(subscript=f"{symbol.subscript},{symbol.time_letter}".lstrip(","))
        self._record_typesetting(name, symbol)
        if name not in (*self.signal_names, "x") and _get_appearance(self.typeset_names[name]) != _get_appearance(
            symbol
        ):
            raise LatexError(
                f"'{self._quote_source(node)}' and an earlier symbol are both called {name}, in two fonts or with "
                "their scripts in two positions. Use one spelling if they are the same symbol, or else rename one.",
                node.start,
            )

    def get_signal_name(self, symbol: LatexSymbol) -> str:
        """Return the identifier for the left side `symbol`. The suffix `_t` is kept if the bare name is in use."""
        key = self._get_key(symbol)
        if key.removesuffix("'") in self._primed_states:
            return key.removesuffix("'")
        if key == "x" != self._input_key:
            return "x_state"
        is_parameter = key in self._untimed_uses and infer_parameter_kind(key)
        is_taken = key in self._untimed or key in self._declared_names or is_parameter
        return f"{key}_t" if _is_timed(symbol) and is_taken and key not in self._declarations.inputs else key

    def get_reference(self, node: LatexNode) -> Reference:
        """Return the `Reference` to which the symbol `node` resolves."""
        reference = self._find_reference(node)
        assert reference is not None  # the constructor declares or rejects every other symbol
        return reference

    def _get_key(self, symbol: LatexSymbol) -> str:
        identifier = symbol.identifier
        is_exact = identifier in self._declared_names or identifier in self._declarations.shapes
        return identifier if is_exact else self._table_keys.get(identifier.replace("_", ""), identifier)

    def _get_parameter_name(self, symbol: LatexSymbol) -> str:
        """Return the identifier of the parameter `symbol`. A subscript t, as in b_t, is part of the name."""
        if _is_timed(symbol):
            symbol = symbol._replace(subscript=f"{symbol.subscript},{symbol.time_letter}")
        return self._get_key(symbol)

    def _find_input_key(self, symbols: Sequence[LatexSymbol]) -> str:
        """Return the key of the input: x, or else the only undefined time-indexed one of `symbols`, such as X or u."""
        defined = {*self._timed, *self._untimed}
        if "x" not in defined and any(self._get_key(symbol) == "x" for symbol in symbols):
            return "x"
        keys = {self._get_key(symbol) for symbol in symbols if _is_timed(symbol)} - {*defined, *self._declared_names}
        keys = {key for key in keys if not infer_parameter_kind(key)}
        return keys.pop() if len(keys) == 1 else "x"

    def _record_typesetting(self, name: str, symbol: LatexSymbol) -> None:
        self.typeset_names.setdefault(
            name, TypesetName(symbol.base, symbol.subscript, symbol.superscript, symbol.primes)
        )

    def _report_notation(self, message: str, offset: int) -> None:
        self.notation_problem = self.notation_problem or LatexError(message, offset)

    def _check_left_side(self, definition: LatexDefinition) -> None:
        symbol = definition.symbol
        state = symbol._replace(subscript="").identifier
        if symbol.subscript == "0" and not _is_timed(symbol) and state in self._timed:
            raise LatexError(f"this is the initial value of {state}. Move it to [initial].", definition.start)
        if symbol.time_offset:
            self._report_notation("this equation defines another step than the current one.", definition.start)

    def _find_reference(self, node: LatexNode) -> Reference | None:
        symbol, key = node.symbol, self._get_key(node.symbol)
        if symbol.time_offset is None:
            if key in self._untimed:
                return Reference(self.get_signal_name(symbol))
            if key == self._input_key and key not in self._timed:
                return Reference("x")
            if key in self._primed_states:
                self._report_notation(f"{key} and {key}' are two steps of one signal.", node.start)
                return Reference(key, 1)
            is_known = key in self.parameter_kinds or key in self._declared_names or symbol.identifier == "I"
            return Reference(key) if is_known and (key != "x" or self._input_key == "x") else None
        if key in self._timed:
            name, lag = self.get_signal_name(symbol), self._timed[key] - symbol.time_offset
        elif key == self._input_key:
            name, lag = "x", self._input_offset - symbol.time_offset
            if self._input_offset:
                self._report_notation("this reads the input of a later step.", node.start)
        elif key in self._declarations.inputs or (key in self._untimed and symbol.time_offset):
            name, lag = key, -symbol.time_offset
        else:
            name = self._get_parameter_name(symbol)
            return Reference(name) if name in self.parameter_kinds and not symbol.time_offset else None
        if lag < 0:
            raise LatexError(
                f"'{self._quote_source(node)}' is a later step, which a recurrence cannot read.", node.start
            )
        return Reference(name, lag)

    def _quote_source(self, node: LatexNode) -> str:
        return self._text[node.start : node.end][:60]

    def _infer_kind(self, node: LatexNode, use: SymbolUse) -> ParameterKind:
        """Return the kind of an undeclared parameter, if its letter or its use determines it."""
        symbol, source, name = node.symbol, self._quote_source(node), self._get_parameter_name(node.symbol)
        letter_kind = infer_parameter_kind(symbol.letter)
        is_applied_weight = letter_kind == "matrix" and use in ("applied", "called")
        if _is_timed(symbol) and (symbol.time_offset or not (letter_kind == "bias" or is_applied_weight)):
            raise LatexError(
                f"no equation defines '{source}'. Add one, or write x if it is the input. "
                f'If it is a further input, add: inputs = ["x", "{symbol.identifier}"]',
                node.start,
            )
        if letter_kind:
            return "factor" if letter_kind == "matrix" and use == "elementwise" else letter_kind
        if name in self._timed:
            raise LatexError(
                f"'{source}' has no time index, but its equation has one. Add the index. "
                f"If it is another name, declare '{name}' under [parameters] or [constants].",
                node.start,
            )
        is_capital = symbol.letter[0].isupper() and (
            len(symbol.letter) == 1 or symbol.base != f"\\mathrm{{{symbol.letter}}}"
        )
        # Without time indices, a signal whose equation is missing looks like a parameter.
        if self._has_timed_input and use == "applied" and is_capital:
            return "matrix"
        if self._has_timed_input and not is_capital and use in ("elementwise", "transposed"):
            return "factor"
        options = f'declare \'{name}\' under [parameters], as a "matrix", "bias" or "factor", or under [constants].'
        if symbol.letter.lower() == "linear":
            raise LatexError(f"'{source}' names no weights. Write the layer out, as in: W_z x_t + b_z", node.start)
        if use == "called":
            raise LatexError(
                f"'{source}' is not a known function. Replace it with one, such as \\tanh, or add its definition:\n"
                f"  {source}(v) = \\tanh(v)\nIf it multiplies the bracket, {options}",
                node.start,
            )
        raise LatexError(f"no equation defines '{source}'. Add one, or {options}", node.start)


def _get_appearance(symbol: LatexSymbol | TypesetName) -> tuple[bool, ...]:
    """Return the key that distinguishes two symbols with the same identifier when they are typeset."""
    is_bold = any(font in symbol.base for font in BOLD_FONTS)
    return is_bold, r"\mathcal" in symbol.base, bool(symbol.subscript), bool(symbol.superscript)


def _is_timed(symbol: LatexSymbol) -> bool:
    return symbol.time_offset is not None


def _list_symbol_uses(node: LatexNode, use: SymbolUse = "other") -> Iterator[tuple[LatexNode, SymbolUse]]:
    """Yield each symbol of the tree `node`, with its syntactic context; `use` is that of `node` itself."""
    if node.kind == "symbol":
        yield node, use
    for index, child in enumerate(node.children):
        child_use: SymbolUse = "other"
        if node.kind == "chain" and index + 1 < len(node.children):
            is_bracket = node.children[index + 1].kind in ("group", "list") and not node.signs[index + 1]
            child_use = "called" if is_bracket else "applied"
        elif node.kind == "product" and r"\odot" in node.signs[index : index + 2]:
            child_use = "other" if node.signs[index + 1 : index + 2] == ("*",) else "elementwise"
        elif node.kind == "transpose" and use == "applied":
            child_use = "other" if infer_parameter_kind(child.symbol.letter) == "matrix" else "transposed"
        elif node.kind == "call" and node.text == "diag":
            child_use = "elementwise"
        yield from _list_symbol_uses(child, child_use)
