"""The one evaluator: compiles expressions to the source of a Python function, as Spark does.

The source is made of the fixed templates below. Names, values and helpers reach it only as
variables, such as `k3`, so nothing that a user wrote is ever parsed by Python.

A template does the common case inline and leaves the rest to `operators`. So `total > 10` is

    (c1 > a0 if type(c1) in a0_ordered else None if c1 is ... else k0(report, (c0, c1), c1, a0))

A test gives True, False or None. For SQL's tests None is unknown, and for DynamoDB's it is false.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from decimal import DecimalException, localcontext
from functools import lru_cache, partial
from itertools import count
from typing import Any

from partiql.engine.errors import DynamoDBError, ValidationException
from partiql.engine.expressions import bound, operators
from partiql.engine.expressions.analysis import (
    constant,
    is_fixed,
    is_predicate,
    is_written_value,
    may_be_time,
)
from partiql.engine.expressions.bound import Default, Field, ItemRef, Slip
from partiql.engine.expressions.functions import FUNCTIONS
from partiql.engine.expressions.functions.function import PARAMETER_KINDS
from partiql.engine.expressions.membership import Members
from partiql.engine.expressions.operators import Mistyped
from partiql.engine.expressions.paths import follow
from partiql.engine.storage.records import load_stored
from partiql.engine.values import times
from partiql.engine.values.numbers import EXACT, OVERFLOW
from partiql.engine.values.order import OWN_KEYS, as_instant, as_interval, hash_key
from partiql.engine.values.plain import MISSING, NUMBERS, UNKNOWNS, load
from partiql.grammar import nodes
from partiql.grammar.nodes import Expr
from partiql.grammar.printer import to_sql

_MAX_NESTING = 16
"""Python parses only 200 brackets inside each other, so deeper code goes in another function."""
_SYMBOLS = {"=": "==", "<": "<", "<=": "<=", ">": ">", ">=": ">=", "+": "+", "-": "-", "*": "*"}
_NEEDS_NO_CACHE = (nodes.Slot, nodes.Constant, nodes.Missing)


class _Held(Expr, frozen=True):
    """An expression whose value is in a variable already."""

    variable: str
    original: Expr

    def shown(self) -> Expr:
        return self.original


class Program:
    """Builds the source of one function.

    Its rows are tuples with the fields of `layout`. Without a layout, a row is a wire item, whose
    attributes `Path` nodes read. With `reports` off, it reports no slip and no default.
    """

    def __init__(
        self, layout: Sequence[Field] | None, reports: bool = True, yields: bool = False
    ) -> None:
        # `a * b` on Decimals is twice as quick as `EXACT.multiply(a, b)`, but rounds as the
        # thread's context says. A loop over a batch therefore sets that context. A generator must
        # not, since the context would stay set for its caller after each `yield`.
        self._may_set_context, self._sets_context = bool(layout) and not yields, False
        self._places = {field: place for place, field in enumerate(layout or ())}
        self._layout = layout
        self.row = "item" if layout is None else self.variables(layout)
        """The code of a whole row, which a `for` can also assign to."""
        self._reports = reports
        self._constants: list[Any] = []
        self._prelude: dict[str, str] = {}
        self._cached: list[str] = []
        self._numbers = count()
        self._depth = 0
        self._subjects: list[str] = []
        """The variables with the subjects of the enclosing CASEs, which `_apart` must pass on."""
        self._in_sql = False
        """Whether DynamoDB's tests are being compiled with SQL's three values, for `_audited`."""
        self._compiled: list[Expr] = []

    def variables(self, fields: Sequence[Field]) -> str:
        return "(" + "".join(f"{self.variable(field)}, " for field in fields) + ")"

    def variable(self, field: Field) -> str:
        return f"c{self._places[field]}"

    def constant(self, value: Any) -> str:
        self._constants.append(value)
        return f"k{len(self._constants) - 1}"

    def function(self, parameters: str, *body: str) -> Callable[..., Any]:
        """The finished function. `args` must be among its parameters, and `report` may be."""
        blame = self.constant(partial(_blamed, self._compiled, self._layout))
        lines = [f"{name} = {code}" if code[:4] != "def " else code for name, code in self._lines()]
        if "report" not in parameters and any("(report," in line for line in (*lines, *body)):
            lines.append("report = getattr(args, 'report', None)")
        row = self.row if self._layout else "()"
        if self._sets_context:
            body = "with localcontext(EXACT):", *(f" {line}" for line in body)
        lines += ["try:", *(f" {line}" for line in body), "except FAILURES as error:"]
        lines += [f" try: row = {row}", " except NameError: row = None"]
        lines += [f" raise {blame}(error, row, args) from None"]
        names = "".join(f"k{number}, " for number in range(len(self._constants)))
        head = [f"def make({names}):", f" def run({parameters}):"]
        source = "\n".join([*head, *(f"  {line}" for line in lines), " return run"])
        return _factory(source)(*self._constants)  # type: ignore[no-any-return]

    def _lines(self) -> Iterator[tuple[str, str]]:
        yield from self._prelude.items()
        yield from ((name, "UNSET") for name in self._cached)

    # What callers ask for

    def value(self, expr: Expr) -> str:
        """Code for the expression's value."""
        if not self._depth:
            self._compiled.append(expr)
        if type(expr) is bound.ColumnRef:
            return self.variable(expr.field)
        if self._depth >= _MAX_NESTING:
            return self._apart(partial(self.value, expr))
        self._depth += 1
        is_test = _is_leaf_test(expr)
        code = self._test_as_value(expr) if is_test else _VALUES[_kind(expr)](self, expr)
        self._depth -= 1
        if isinstance(expr, _NEEDS_NO_CACHE) or not is_fixed(expr):
            return code
        return self._once(code)

    def truth(self, expr: Expr, wanted: bool = True) -> str:
        """Code for whether a condition is true or, if that is not `wanted`, whether it is false."""
        if not self._depth:
            self._compiled.append(expr)
        if self._depth >= _MAX_NESTING:
            return self._apart(partial(self.truth, expr, wanted))
        self._depth += 1
        if isinstance(expr, nodes.Not):
            code = self.truth(expr.operand, wanted != bool(expr.times % 2))
        elif isinstance(expr, nodes.And | nodes.Or):
            word = " and " if isinstance(expr, nodes.And) == wanted else " or "
            code = f"({word.join(map(self.truth, expr.terms, [wanted] * len(expr.terms)))})"
        elif _is_leaf_test(expr):
            code = self._test(expr)
            if not wanted:
                code = f"(not {code})" if self._has_two_values(expr) else f"({code} is False)"
        elif isinstance(expr, nodes.Path) and not wanted:  # DynamoDB's `NOT archived`
            code = f"({self.value(expr)} is not True)"
        else:
            code = f"({self.value(expr)} is {wanted})"
        self._depth -= 1
        return code

    def key_of(self, first: str, name: str, is_timed: bool = False) -> str:
        """Code for the `hash_key` of a value that `named` has given."""
        if is_timed:
            return f"hash_key(as_instant({first}))"
        return f"({name} if type({first}) in OWN_KEYS else hash_key({name}))"

    def values(self, exprs: Sequence[Expr]) -> str:
        return "(" + "".join([f"{self.value(expr)}, " for expr in exprs]) + ")"

    def named(self, expr: Expr) -> tuple[str, str]:
        """Code that computes the value, and a variable that holds it from then on."""
        return self.held(self.value(expr))

    def held(self, code: str) -> tuple[str, str]:
        """As `named`, for code: `f(c0)` gives `(t1 := f(c0))` for the first use, and `t1`."""
        if code.isidentifier():
            return code, code
        name = f"t{next(self._numbers)}"
        return f"({name} := {code})", name

    @contextmanager
    def quiet(self) -> Iterator[None]:
        """For an expression that is compiled a second time, whose slips must not count twice."""
        reports, self._reports = self._reports, False
        yield
        self._reports = reports

    # Plumbing

    def _once(self, code: str) -> str:
        """Code that runs when a row first needs it, and not again in that batch."""
        self._cached.append(name := f"h{next(self._numbers)}")
        return f"({name} if {name} is not UNSET else ({name} := {code}))"

    def _apart(self, write: Callable[[], str]) -> str:
        """Code that calls a nested function, whose body is the code that `write` gives."""
        outside = self._cached, self._depth
        self._cached, self._depth = [], 1
        code, name = write(), f"part{next(self._numbers)}"
        starts = "".join(f"{cached} = UNSET; " for cached in self._cached)
        call = f"{name}({', '.join(self._subjects)})"
        self._prelude[name] = f"def {call}: {starts}return {code}"
        self._cached, self._depth = outside
        return call

    def _beside(self, table: str, first: str, name: str) -> str:
        """Code for the types that Python can compare with a value, by ORDERED or EQUATED.

        For a literal or a parameter they are looked up once, and not for each row.
        """
        if name not in self._prelude:
            return f"{table}[type({first})]"
        self._prelude[f"{name}_{table}"] = f"{table}[type({name})]"
        return f"{name}_{table}"

    def _checked(
        self, node: Expr, function: Callable[..., Any], operands: Sequence[Expr], *codes: str
    ) -> str:
        """Code that calls a function, and reports the slip if it raises `Mistyped`."""
        otherwise = None if is_predicate(node) else MISSING
        places, reports = self._places, self._reports

        def call(report: Any, row: Any, *values: Any) -> Any:
            try:
                return function(*values)
            except Mistyped as slip:
                if reports and report:
                    operand = operands[slip.position]
                    value = values[slip.position] if slip.member is None else slip.member
                    item = _origin(places, row, operand, *operands)
                    report(Slip(node, operand, value, slip.needed, item, row))
                return otherwise

        return f"{self.constant(call)}(report, {self.row}, {', '.join(codes)})"

    def _applied(self, function: Callable[..., Any], *operands: Expr) -> str:
        return f"{self.constant(function)}({', '.join(map(self.value, operands))})"

    # Loading

    def _wire(self, path: nodes.Path) -> str:
        code = f"item.get({self.constant(path.name)})"
        return f"follow({code}, {self.constant(path.steps)})" if path.steps else code

    def _path(self, path: nodes.Path) -> str:
        first, name = self.held(self._wire(path))
        return f"({name}['S'] if {first} and 'S' in {name} else load({name}))"

    def _slot(self, slot: nodes.Slot) -> str:
        name, place = f"a{slot.slot:d}", f"{slot.slot:d}"
        is_plain = isinstance(slot, bound.Outer)
        self._prelude[name] = f"args[{place}]" if is_plain else f"argument(args, {place})"
        return name

    def _constant(self, expr: nodes.Constant) -> str:
        name = f"v{next(self._numbers)}"
        self._prelude[name] = self.constant(load(expr.value))
        return name

    def _container(self, expr: nodes.ListExpr | nodes.BagExpr | nodes.MapExpr) -> str:
        if is_written_value(expr):  # It may have thousands of members, so it gets no code.
            return f"load(constant({self.constant(expr)}, args))"
        if isinstance(expr, nodes.MapExpr):
            return f"make_map({self.values(expr.names)}, {self.values(expr.members)})"
        make = "make_list" if isinstance(expr, nodes.ListExpr) else "make_set"
        return f"{make}({self.values(expr.members)})"

    # Tests

    def _has_two_values(self, test: Expr) -> bool:
        if isinstance(test, nodes.Call):
            return FUNCTIONS[test.name].has_two_values and not self._in_sql
        return not (self._in_sql or isinstance(test, bound.SQL_TESTS))

    def _test(self, test: Expr) -> str:
        code = _TESTS[_kind(test)](self, test)
        return self._once(code) if is_fixed(test) else code

    def _test_as_value(self, test: Expr) -> str:
        code = _TESTS[_kind(test)](self, test)
        return f"({code} is True)" if self._has_two_values(test) else code

    def _compare(self, test: nodes.Compare) -> str:
        symbol, is_sql = test.operator, isinstance(test, bound.SqlCompare)
        if symbol == "<>":
            first, name = self.held(
                self._compare(type(test)("=", test.left, test.right, span=test.span))
            )
            if self._has_two_values(test):
                return f"(not {first})"
            return f"(None if {first} is None else not {name})"
        is_given = type(test.right) in (nodes.Parameter, nodes.Literal)
        if symbol == "=" and type(test.left) is nodes.Path and is_given and not is_sql:
            # Wire values are canonical, so they can be compared without being loaded.
            return f"({self._wire(test.left)} == args[{test.right.slot:d}])"  # type: ignore[attr-defined]
        (one, left), (two, right) = self.named(test.left), self.named(test.right)
        if symbol == "=":
            table, slow = "EQUATED", operators.equal if is_sql else operators.equal_as_stored
        else:
            table, slow = "ORDERED", partial(operators.ordered, symbol, is_sql)
        call = self._checked(test, slow, (test.left, test.right), left, right)
        call = self._text_beside_times(
            call, left, f"{{}} {_SYMBOLS[symbol]} {right}.moment", (test.right, right)
        )
        return (
            f"({left} {_SYMBOLS[symbol]} {right}"
            f" if type({one}) in {self._beside(table, two, right)}"
            f" else None if {left} is ... else {call})"
        )

    def _text_beside_times(
        self, otherwise: str, text: str, test: str, *others: tuple[Expr, str]
    ) -> str:
        """Code for `createdAt > now()` and its like, with `test` applied to the text's moment."""
        if not all(may_be_time(expr) for expr, _ in others):
            return otherwise
        first, moment = self.held(f"{self.constant(times.iso_moment)}({text})")
        are_times = " is ".join(
            [*(f"type({name})" for _, name in others), self.constant(times.Time)]
        )
        applies = f"type({text}) is str and {are_times} and {first}"
        return f"({test.format(moment)} if {applies} else {otherwise})"

    def _between(self, test: nodes.Between) -> str:
        operands = test.operand, test.low, test.high
        (one, value), (two, low), (three, high) = map(self.named, operands)
        slow = partial(operators.between, isinstance(test, bound.SqlBetween))
        call = self._checked(test, slow, operands, value, low, high)
        inside = f"{low}.moment <= {{}} <= {high}.moment"
        call = self._text_beside_times(call, value, inside, (test.low, low), (test.high, high))
        kinds = self._beside("ORDERED", two, low), self._beside("ORDERED", three, high)
        return (
            f"({low} <= {value} <= {high} if (type({one}) in {kinds[0]}) & (type({value}) in"
            f" {kinds[1]}) else None if {value} is ... else {call})"
        )

    def _members(self, choices: Expr) -> str:
        if isinstance(choices, nodes.BagExpr):  # Here it may be empty, or mix types.
            choices = nodes.ListExpr(choices.members, span=choices.span)
        if isinstance(choices, nodes.ListExpr) and not is_written_value(choices):
            listed = f"list({self.values(choices.members)})"  # An absent member is no NULL.
        else:
            listed = self.value(choices)
        code = f"{self.constant(partial(members_in, choices))}({listed})"
        if not is_fixed(choices):
            return code
        if not any(isinstance(node, bound.Outer) for node in nodes.walk(choices)):
            self._prelude["derived"] = "getattr(args, 'derived', {})"
            token = self.constant(object())
            code = f"(derived.get({token}) or derived.setdefault({token}, {code}))"
        return self._once(code)

    def _in(self, test: nodes.In) -> str:
        one, value = self.named(test.operand)
        two, members = self.held(self._members(test.choices))
        slow: Callable[[Members, Any], bool | None]
        direct, slow = "direct", Members.holds_as_stored
        if isinstance(test, bound.SqlIn):
            direct, slow = "direct_in_sql", Members.holds_row if test.is_row else Members.holds
        operands = test.operand, test.choices
        call = self._checked(test, lambda v, m: slow(m, v), operands, value, members)
        return f"({value} in {members}.keys if type({one}) in {two}.{direct} else {call})"

    def _any(self, test: bound.AnyOf) -> str:
        def passes(value: Any, members: Members) -> bool | None:
            return members.any_passes(test.operator, value)

        codes = self.value(test.operand), self._members(test.choices)
        return self._checked(test, passes, (test.operand, test.choices), *codes)

    def _like(self, test: nodes.Like) -> str:
        operands = test.operand, test.pattern, test.escape or nodes.Missing()
        (one, value), (two, pattern), escape = *map(self.named, operands[:2]), operands[2]
        slow = partial(operators.like, test.ignores_case)
        if not (is_fixed(test.pattern) and is_fixed(escape)):
            return self._checked(test, slow, operands, one, two, self.value(escape))
        call = self._checked(test, slow, operands, value, pattern, self.value(escape))
        matcher = self.constant(partial(operators.like_matcher, test.ignores_case))
        matches = self._once(f"{matcher}({pattern}, {self.value(escape)})")
        return f"({matches}({value}) is not None if type({one}) is type({two}) is str else {call})"

    def _matches(self, test: nodes.Matches) -> str:
        flags = self.constant("i" if test.ignores_case else "")
        operands = test.operand, test.pattern
        search = FUNCTIONS["regexp_matches"].apply
        return self._checked(test, search, operands, *map(self.value, operands), flags)

    def _definite(self, test: nodes.Is | nodes.Same | bound.IsNull) -> str:
        """A test with IS is never a default, and nor is any test inside it."""
        in_sql, self._in_sql = self._in_sql, False
        if isinstance(test, nodes.Same):
            operands = test.left, test.right
            code = self._checked(test, operators.same, operands, *map(self.value, operands))
        elif isinstance(test, bound.IsNull):
            code = f"(type({self.value(test.operand)}) in UNKNOWNS)"
        elif test.type != "MISSING":
            has_type = partial(operators.has_type, operators.TYPE_NAMES[test.type])
            code = self._applied(has_type, test.operand)
        elif isinstance(test.operand, nodes.Path):
            code = f"({self._wire(test.operand)} is None)"
        else:
            code = f"({self.value(test.operand)} is MISSING)"
        self._in_sql = in_sql
        return code

    def _not(self, expr: nodes.Not) -> str:
        if isinstance(expr.operand, nodes.Path):
            return self.truth(expr)
        first, name = self.named(expr.operand)
        return f"({'not ' * (expr.times % 2)}{name} if type({first}) is bool else None)"

    def _connective(self, expr: nodes.And | nodes.Or) -> str:
        decisive = isinstance(expr, nodes.Or)
        terms = list(map(self.named, expr.terms))
        decides = " or ".join(f"{first} is {decisive}" for first, _ in terms)
        are_known = " and ".join(f"{name} is {not decisive}" for _, name in terms)
        return f"({decisive} if {decides} else {not decisive} if {are_known} else None)"

    def _audited(self, expr: bound.Audited) -> str:
        """Code that finds a match by default, by testing the row again with SQL's three values.

        Without `state`, `state <> 'done'` is true as DynamoDB reads it, and unknown as SQL does.
        """
        first, name = ("True", "True") if expr.has_passed else self.named(expr.condition)
        if not self._reports:
            return first
        places = self._places

        def count_default(report: Any, row: Any, answers: Any, values: Any) -> bool:
            found = zip(expr.negations.value, expr.subjects, answers, values, strict=True)
            causes = [(n, subject, value) for n, subject, answer, value in found if answer is None]
            if report and causes:
                item = _origin(places, row, causes[0][1], expr.condition)
                report(Default(expr, [(n, value) for n, _, value in causes], item, row))
            return expr.outcome

        with self.quiet():
            self._in_sql = True
            is_sure, answers = self.truth(expr.condition, expr.outcome), self.values(expr.tests)
            self._in_sql = False
            values = self.values(expr.subjects)
        call = f"{self.constant(count_default)}(report, {self.row}, {answers}, {values})"
        is_settled = is_sure if expr.has_passed else f"{first} is not {expr.outcome} or {is_sure}"
        return f"({name} if {is_settled} else {call})"

    # Operators and functions

    def _arithmetic(self, expr: nodes.Arithmetic) -> str:
        symbol, operands = expr.operator, (expr.left, expr.right)
        if symbol == "||":
            return self._checked(expr, operators.concatenate, operands, *map(self.value, operands))
        (one, left), (two, right) = map(self.named, operands)
        slow = self._checked(expr, partial(operators.calculate, symbol), operands, left, right)
        exact = f"{self.constant(operators.ARITHMETIC[symbol])}({left}, {right})"
        # Both operands are evaluated, whatever the type of the first proves to be.
        both = " & " if one != left and two != right else " and "
        tests = f"(type({one}) in NUMBERS)", f"(type({two}) in NUMBERS)"
        are_numbers = both.join(tests if two == right else reversed(tests))
        if symbol in "/%":
            return f"({exact} if {are_numbers} and {right} else {slow})"
        code = f"{left} {_SYMBOLS[symbol]} {right}"
        if symbol == "*":  # Ints could grow without bound. EXACT refuses over 600 digits.
            first, name = self.held(code)
            code = f"({name} if type({first}) is not int or -SMALL < {name} < SMALL else {exact})"
        if self._may_set_context:
            self._sets_context = True
        else:
            code = f"({code} if type({left}) is type({right}) is int else {exact})"
        return f"({code} if {are_numbers} else {slow})"

    def _sign(self, expr: nodes.Sign) -> str:
        signed = partial(operators.signed, expr.operator)
        return self._checked(expr, signed, (expr.operand,), self.value(expr.operand))

    def _call(self, call: nodes.Call) -> str:
        function, arguments = FUNCTIONS[call.name], call.arguments
        name = function.names[0]
        if name in ("coalesce", "ifnull"):
            known = map(self.named, arguments)
            tests = (f"{n} if type({first}) not in UNKNOWNS else " for first, n in known)
            return f"({''.join(tests)}None)"
        if name in ("attribute_exists", "attribute_not_exists"):
            is_absent = self._definite(nodes.Is(arguments[0], "MISSING"))
            return f"(not {is_absent})" if name == "attribute_exists" else is_absent
        if function.reads_clock:
            return f"{self.constant(function.apply)}(clock(args))"
        if not (direct := function.direct_types(len(arguments))):
            return self._checked(call, function.apply, arguments, *map(self.value, arguments))
        firsts, names = zip(*map(self.named, arguments), strict=True)
        pairs = zip(firsts, direct, strict=True)
        fit = " & ".join(f"(type({first}) in {self.constant(kinds)})" for first, kinds in pairs)
        slow = self._checked(call, function.apply, arguments, *names)
        fast = f"{self.constant(function.compute)}({', '.join(names)})"
        if function.compute and "any" in function.types:  # Then `compute` may raise Mistyped.
            fast = self._checked(call, function.compute, arguments, *names)
        return f"({fast} if {fit} else {slow})"

    def _expect(self, expr: bound.Expect) -> str:
        kind = PARAMETER_KINDS[expr.kind]

        def read(value: Any) -> Any:
            if (operand := kind.read(value)) is None:
                raise Mistyped(0, kind.noun)
            return operand

        first, name = self.named(expr.operand)
        call = nodes.Call(expr.function, (expr.operand,), span=expr.span)
        slow = self._checked(call, read, (expr.operand,), name)
        return f"({name} if type({first}) in {self.constant(kind.types | UNKNOWNS)} else {slow})"

    def _case(self, expr: nodes.Case) -> str:
        """The binder has made each WHEN a condition. With a subject, it is a `When`."""
        tests, start, outside = expr.tests, "", self._subjects
        if expr.subject:
            first, name = self.named(expr.subject)
            self._subjects = outside if first == name else [*outside, name]
            once = _Held(name, expr.subject, span=expr.subject.span)
            tests, start = tuple(when.test(once) for when in tests), f"{first}, "  # type: ignore[attr-defined]
        some, rest = slice(_MAX_NESTING), slice(_MAX_NESTING, None)
        pairs = zip(map(self.value, expr.results[some]), map(self.truth, tests), strict=False)
        code = "".join(f"{result} if {test} else " for result, test in pairs)
        if tests[rest]:
            others = nodes.Case(None, tests[rest], expr.results[rest], expr.otherwise)
            code += self._apart(partial(self._case, others))
        else:
            code += self.value(expr.otherwise) if expr.otherwise else "None"
        self._subjects = outside
        return f"({start}{code})[1]" if start else f"({code})"

    def _cast(self, expr: nodes.Cast) -> str:
        name, _, written = expr.type.partition("(")
        sizes = [int(size) for size in written.rstrip(")").split(",") if size]
        convert = operators.try_cast if expr.is_try else operators.cast
        return self._applied(partial(convert, name, sizes), expr.operand)

    def _each(self, expr: bound.Each) -> str:
        steps = [nodes.Missing() if isinstance(s, nodes.Star) else s for s in expr.steps]
        return self._applied(partial(_reached, expr.steps), expr.base, *steps)

    def _unqualified(self, expr: bound.Unqualified) -> str:
        return self._applied(partial(_only_one, expr), *expr.candidates)

    def _instant(self, expr: bound.Instant) -> str:
        return self._applied(_INSTANT_READERS[expr.purpose], expr.operand)

    def _executor_node(self, expr: bound.Applied) -> str:
        return f"{self.constant(expr.function())}(args, *{self.values(expr.operands)})"


_TESTS: dict[type, Callable[[Program, Any], str]] = {
    nodes.Compare: Program._compare,
    nodes.Between: Program._between,
    nodes.In: Program._in,
    nodes.Like: Program._like,
    nodes.Matches: Program._matches,
    nodes.Call: Program._call,
    bound.AnyOf: Program._any,
    **dict.fromkeys((nodes.Is, nodes.Same, bound.IsNull), Program._definite),
}
_VALUES: dict[type, Callable[[Program, Any], str]] = {
    nodes.Path: Program._path,
    nodes.Slot: Program._slot,
    nodes.Constant: Program._constant,
    nodes.Missing: lambda program, expr: "MISSING",
    nodes.Not: Program._not,
    **dict.fromkeys((nodes.And, nodes.Or), Program._connective),
    **dict.fromkeys((nodes.ListExpr, nodes.BagExpr, nodes.MapExpr), Program._container),
    nodes.Arithmetic: Program._arithmetic,
    nodes.Sign: Program._sign,
    nodes.Call: Program._call,
    nodes.Case: Program._case,
    nodes.Cast: Program._cast,
    nodes.Subscript: lambda program, e: program._applied(operators.subscript, e.base, e.index),
    _Held: lambda program, expr: expr.variable,
    bound.RowOf: lambda program, expr: program.values(expr.members),
    bound.Decode: lambda program, expr: program._applied(_decode, expr.stored),
    bound.Audited: Program._audited,
    bound.Expect: Program._expect,
    bound.Each: Program._each,
    bound.Unqualified: Program._unqualified,
    bound.Instant: Program._instant,
    bound.Applied: Program._executor_node,
}


def _kind(expr: Expr) -> type:
    """The expression's key in _TESTS or _VALUES. `SqlCompare`, say, is listed as `Compare`."""
    kind = type(expr)
    return kind if kind in _VALUES or kind in _TESTS else kind.__mro__[1]


def _is_leaf_test(expr: Expr) -> bool:
    return _kind(expr) in _TESTS and is_predicate(expr)


# What compiled code calls


def _argument(args: Any, slot: int) -> Any:
    """A literal or parameter as a plain value. A list may be long, so a run loads it once."""
    value = args[slot]
    if value is None or "S" in value or "N" in value or not hasattr(args, "derived"):
        return load(value)
    known = args.derived.get(slot)
    if known is None or known[0] is not value:
        known = args.derived[slot] = value, load(value)
    return known[1]


def _decode(stored: Any) -> Any:
    if operators.is_unknown(stored):
        return MISSING
    return load_stored(stored, frozenset)


def _clock(args: Any) -> times.Time:
    """When the statement first asked for the time, in whole seconds."""
    now = times.Time(times.from_epoch(int(time.time())))
    return getattr(args, "derived", {}).setdefault(_clock, now)  # type: ignore[no-any-return]


def members_in(written: Expr, choices: Any) -> Members:
    """The right side of IN. A parameter that is no list or set is refused."""
    if type(choices) is Members:
        return choices
    members = operators.members_of(choices)
    if members is None and isinstance(written, nodes.Parameter | nodes.Literal | nodes.Constant):
        raise ValidationException("IN needs a list or a set on its right").at(written.span)
    return Members([None] if members is None else members)


def _only_one(name: bound.Unqualified, *values: Any) -> Any:
    found = [value for value in values if value is not MISSING]
    if len(found) > 1:
        raise ambiguous(name.written.value)
    return found[0] if found else MISSING


def ambiguous(path: nodes.Path, hint: str | None = None) -> ValidationException:
    message = f"{path.name} is ambiguous: put its table's alias before it"
    return ValidationException(message).at(path.span, hint)


def _beside_times(value: Any) -> Any:
    if type(value) in NUMBERS and value > times.LAST_SECOND:
        times.from_epoch(value)  # It refuses milliseconds.
    return as_interval(as_instant(value))


def _written_time(value: Any) -> Any:
    """Text that a user gives may have any spelling that a function takes, such as `2026/3/1`."""
    if type(value) is list:
        return list(map(_written_time, value))
    if type(value) is str and not times.iso_moment(value):
        with suppress(ValidationException):
            return times.read_time(value)
    return value


_INSTANT_READERS = {"key": as_instant, "join": _beside_times, "written": _written_time}


def _reached(steps: tuple[Expr, ...], start: Any, *indexes: Any) -> Any:
    """As in the PartiQL standard, a wildcard takes any other value for a collection of one."""
    if start is MISSING:
        return MISSING
    values = [start]
    for step, index in zip(steps, indexes, strict=True):
        found: list[Any] = []
        for value in values:
            if not isinstance(step, nodes.Star):
                found.append(operators.subscript(value, index))
            elif step.in_brackets and (members := operators.members_of(value)) is not None:
                found += members
            else:
                found += value.values() if type(value) is dict and not step.in_brackets else [value]
        values = [value for value in found if value is not MISSING]
    return values


def _origin(places: dict[Field, int], row: Any, *exprs: Expr) -> ItemRef | None:
    """The item that these expressions read. After GROUP BY, a row no longer has one."""
    for field in bound.fields_in(*exprs):
        if field.origin in places and row[places[field.origin]] is not MISSING:
            return ItemRef(field.origin, row[places[field.origin]])
    return None


def _blamed(
    exprs: list[Expr], layout: Sequence[Field] | None, error: Exception, row: Any, args: Any
) -> Exception:
    """The error, with the attribute and the item that it is about.

    The innermost expression that fails on this row again is the one at fault.
    """
    failure = error if isinstance(error, DynamoDBError) else ValidationException(OVERFLOW)
    if not (layout and row and type(failure) is ValidationException) or failure.span:
        return failure
    places = {field: place for place, field in enumerate(layout)}
    for node in reversed(list(nodes.walk(*exprs, skip=bound.Applied))):
        is_value = isinstance(node, Expr) and not isinstance(node, bound.ColumnRef | bound.Applied)
        if is_value and (item := _origin(places, row, node)) and _fails(node, layout, row, args):  # type: ignore[arg-type]
            name = to_sql(next(n for n in nodes.walk(node) if isinstance(n, bound.ColumnRef)))
            message = f"{failure.message} ({name} of {item.describe(args)})"
            return ValidationException(message).at(node.span, failure.hint)
    return failure


def _fails(expr: Any, layout: Sequence[Field], row: Any, args: Any) -> bool:
    program = Program(layout, reports=False)
    code = program.value(expr)
    program._layout = None  # So that this failure is not looked into in its turn.
    try:
        program.function("row, args", f"{program.row} = row", code)(row, args)
    except DynamoDBError:
        return True
    return False


_GLOBALS = {
    "UNSET": object(),
    "MISSING": MISSING,
    "EXACT": EXACT,
    "SMALL": 10**30,
    "FAILURES": (DynamoDBError, DecimalException),
    "NUMBERS": NUMBERS,
    "UNKNOWNS": UNKNOWNS,
    "OWN_KEYS": OWN_KEYS,
    "ORDERED": operators.ORDERED_WITH,
    "EQUATED": operators.EQUATED_WITH,
    "argument": _argument,
    "clock": _clock,
    **{f.__name__: f for f in (as_instant, constant, follow, hash_key, load, localcontext)},
    **{f.__name__: f for f in (operators.make_list, operators.make_map, operators.make_set)},
}


@lru_cache(maxsize=512)
def _factory(source: str) -> Callable[..., Any]:
    """Statements that differ only in names and values have the same source."""
    found: dict[str, Any] = {}
    exec(compile(source, "<partiql expression>", "exec"), _GLOBALS, found)
    return found["make"]  # type: ignore[no-any-return]
