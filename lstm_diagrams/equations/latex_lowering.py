"""Lower equations in LaTeX, as pasted from a paper, to expression trees."""

from collections.abc import Sequence
from typing import NamedTuple

from lstm_diagrams.common import limits
from lstm_diagrams.common.errors import Error
from lstm_diagrams.equations.latex_expressions import ExpressionResolver
from lstm_diagrams.equations.latex_names import find_time_letter
from lstm_diagrams.equations.latex_parser import LatexParser
from lstm_diagrams.equations.latex_products import Form
from lstm_diagrams.equations.latex_scope import LatexDefinition, LatexScope, list_declared_names
from lstm_diagrams.equations.latex_symbol_parser import ParserContext
from lstm_diagrams.equations.latex_tokens import LatexError, normalise_latex, split_equations
from lstm_diagrams.equations.parser import check_equations_length
from lstm_diagrams.ir.declarations import Declarations
from lstm_diagrams.ir.expression import Equation, Expression


class LatexEquations(NamedTuple):
    definitions: list[Equation]
    declarations: Declarations  # with the inferred parameters, and the names as they are typeset
    notation_problem: str  # if not empty, `definitions` are only the likely meaning of another notation


def parse_latex(text: str, source: str, first_line: int, declarations: Declarations) -> LatexEquations:
    """Parse `text`, which starts at `first_line` of `source`."""

    def format_location(offset: int) -> str:
        return f"{source}, line {first_line + text.count('\n', 0, offset)}"

    check_equations_length(text, source)
    text = normalise_latex(text)
    try:
        definitions, problem = _parse_definitions(text, declarations)
        scope = LatexScope(definitions, declarations, text)
        expressions, row_problem = _resolve_expressions(definitions, scope, declarations, text)
    except LatexError as error:
        raise Error(f"{format_location(error.offset)}: {error}") from None
    equations = [
        Equation(
            d.symbol.identifier if d.formals else scope.get_signal_name(d.symbol),
            expression,
            format_location(d.start),
            d.formals,
        )
        for d, expression in zip(definitions, expressions, strict=True)
    ]
    problem = problem or scope.notation_problem or row_problem
    shapes = {**dict.fromkeys(sorted(scope.row_weights), (1,)), **declarations.shapes}
    declarations = declarations._replace(
        parameter_kinds=scope.parameter_kinds, shapes=shapes, typeset_names=scope.typeset_names
    )
    return LatexEquations(equations, declarations, f"{format_location(problem.offset)}: {problem}" if problem else "")


def _parse_definitions(text: str, declarations: Declarations) -> tuple[list[LatexDefinition], LatexError | None]:
    """Parse the definitions in `text`, left sides first: the defined names determine the right sides' symbols."""
    context, rows, parsers = ParserContext(find_time_letter(text)), [], []
    for index, tokens in enumerate(split_equations(text)):
        start, texts = tokens[0].start, [token.text for token in tokens]
        if index == limits.EQUATIONS:
            raise LatexError(f"a cell may have at most {limits.EQUATIONS} equations.", start)
        if "=" not in texts:
            raise LatexError("this row has no '='. Expected: name = expression.", start)
        split = texts.index("=")
        parsers.append(LatexParser(tokens[:split], context, start))
        symbol, formals = parsers[-1].parse_left_side()
        rows.append((symbol, tuple(formal.symbol.identifier for formal in formals), tokens[split:], start))
    known_names = {*list_declared_names(declarations), *(symbol.identifier for symbol, *_ in rows)}
    block_names = {symbol.identifier for symbol, formals, *_ in rows if formals}
    definitions = []
    for symbol, formal_names, tokens, start in rows:
        row_context = context._replace(known_names=known_names.union(formal_names), block_names=block_names)
        parsers.append(LatexParser(tokens[1:], row_context, tokens[0].end))
        definitions.append(LatexDefinition(symbol, formal_names, parsers[-1].parse_to_end(), start))
    offsets = [parser.function_time_offset for parser in parsers if parser.function_time_offset is not None]
    problem = LatexError("the time is written as an argument, as in x(t).", min(offsets)) if offsets else None
    return definitions, problem


def _resolve_expressions(
    definitions: Sequence[LatexDefinition], scope: LatexScope, declarations: Declarations, text: str
) -> tuple[list[Expression], LatexError | None]:
    """Return the column-vector expression of each of `definitions`, and a `LatexError` if they use row vectors."""
    row_problem = None
    for uses_rows in (False, True):
        forms: dict[str, Form] = {}
        for _ in range(len(definitions) + 2):  # a state is read before its equation, so iterate to a fixed point
            previous_forms = dict(forms)
            resolver = ExpressionResolver(definitions, scope, declarations, text, forms, uses_rows)
            expressions = [resolver.resolve_definition(definition) for definition in definitions]
            if forms == previous_forms:
                break
        if uses_rows or resolver.row_offset is None:
            break
        message = "these equations use row vectors. Here a vector is a column, so each matrix is the transpose."
        row_problem = LatexError(message, resolver.row_offset)
    if resolver.problems:
        raise resolver.problems[0]
    return expressions, row_problem
