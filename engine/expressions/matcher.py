"""A read's condition with its arguments, prepared once for all of its ranges and pages."""

from functools import cached_property

from msgspec import Struct

from partiql.engine.expressions.evaluate import Test, compile_condition
from partiql.engine.values.model import TRUE, Args
from partiql.grammar.nodes import Constant, Expr, all_of, attribute_names


class Matcher(Struct, dict=True):
    """Without a condition, every item matches."""

    condition: Expr | None
    args: Args

    @cached_property
    def test(self) -> Test:
        return compile_condition(self.condition or Constant(TRUE), self.args)

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset(attribute_names(self.condition))

    def also(self, further: Expr) -> "Matcher":
        return Matcher(
            all_of([self.condition, further] if self.condition else [further]), self.args
        )
