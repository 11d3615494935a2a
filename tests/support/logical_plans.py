"""Logical plans, with no cluster."""

from joinshuffle.expressions import render
from joinshuffle.optimizer import optimize
from joinshuffle.optimizer.estimates.estimator import Estimator
from joinshuffle.plan.nodes import Filter, Join, Scan, Shared, Values
from joinshuffle.sources import open_table
from joinshuffle.sql.bind.binder import bind as bind_statement
from joinshuffle.sql.parse.parser import parse as parse_statement


class Planner:
    def __init__(self, tables):
        self.tables = {name: open_table(source) for name, source in tables.items()}

    def plan(self, text):
        return optimize(bind_statement(parse_statement(text), self._resolve, self.tables)).plan

    def _resolve(self, name):
        return (name, self.tables[name]) if name in self.tables else None

    def nodes(self, text, kind):
        return [node for node in self.plan(text).walk() if isinstance(node, kind)]

    def rows(self, text):
        return Estimator().of(self.plan(text)).rows

    def tree(self, text):
        return _outline(self.plan(text))

    def scan_filters(self, text):
        filters = [node for node in self.nodes(text, Filter) if isinstance(node.child, Scan)]
        return sorted(render(condition) for node in filters for condition in node.conditions)


def _outline(node):
    if isinstance(node, Scan):
        return node.alias
    if isinstance(node, Values):
        return f"{node.rows} rows"
    sides = [_outline(child) for child in node.children]
    if isinstance(node, Join):
        return f"({sides[0]} {node.kind.name if node.conditions else 'CROSS'} {sides[1]})"
    return f"shared[{sides[0]}]" if isinstance(node, Shared) else " + ".join(sides)
