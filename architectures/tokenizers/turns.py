"""What a chat template writes for a message of the assistant, read off its syntax tree: it is never rendered.

Each expression becomes a sketch: its literal text, with a mark where the message's content stands, and nothing for
what cannot be known. A branch is left out if it is for another role or for tool calls; of the rest, all are taken.
"""

from collections.abc import Iterable, Mapping

from jinja2 import TemplateSyntaxError, nodes

from .chat_templates import parse_template

# Unicode's noncharacters, which no template holds.
CONTENT, _MESSAGE, _ROLE = "\ufdd0", "\ufdd1", "\ufdd2"
_FIELDS = {"content": CONTENT, "value": CONTENT, "role": _ROLE, "from": _ROLE}
_ASSISTANT = ("assistant", "gpt")  # the second is ShareGPT's
# Variables and macros can double a text, or the work, with each line.
_MAX_SKETCH, _MAX_STEPS = 1 << 14, 20_000


def assistant_turns(template: str, variables: Mapping[str, str]) -> list[str]:
    """The sketch of each loop that writes the messages' content. None, if the template cannot be followed."""
    sketcher = _Sketcher(variables)
    try:
        sketcher.sketch(parse_template(template))
    except (TemplateSyntaxError, SyntaxError, ValueError, RecursionError):
        return []
    return [turn.replace(_ROLE, _ASSISTANT[0]) for turn in sketcher.turns]


class _Sketcher:
    def __init__(self, variables: Mapping[str, str]) -> None:
        self.turns: list[str] = []
        self._variables = dict(variables)
        self._macros: dict[str, nodes.Macro] = {}
        self._depth = self._steps = 0

    def sketch(self, *parts: nodes.Node | None) -> str:
        self._steps += len(parts)
        text = "".join(self._sketch(part) for part in parts if part)
        if self._steps > _MAX_STEPS:
            raise ValueError("the template is too intricate to follow")
        return text if len(text) <= _MAX_SKETCH else text[: _MAX_SKETCH // 2] + text[-_MAX_SKETCH // 2 :]

    def _sketch(self, node: nodes.Node) -> str:
        match node:
            case nodes.TemplateData(data=text) | nodes.Const(value=str(text)):
                return text
            case nodes.Name(name=name):
                return self._variables.get(name, "")
            case _ if lookup := _lookup(node):
                return self._field(*lookup)
            case nodes.Call(node=nodes.Name(name=name)):
                return self._call(name, node)
            case (
                nodes.Filter(name="format", node=owner, args=arguments)
                | nodes.Call(node=nodes.Getattr(node=owner, attr="format"), args=arguments)
            ):
                return self._formatted(owner, arguments)
            case nodes.Getitem(node=owner) | nodes.Filter(node=owner) | nodes.Call(node=nodes.Getattr(node=owner)):
                return self.sketch(owner)
            case nodes.If():
                return self._branches([*((arm.test, arm.body) for arm in (node, *node.elif_)), (None, node.else_)])
            case nodes.CondExpr():
                return self._branches([(node.test, [node.expr1]), (None, [node.expr2] if node.expr2 else [])])
            case nodes.For():
                return self._loop(node)
            case nodes.Assign(target=target, node=value):
                self._assign(target, self.sketch(value))
            case nodes.AssignBlock(target=target, body=body):
                self._assign(target, self.sketch(*body))
            case nodes.Macro(name=name):
                self._macros[name] = node
            case nodes.Compare() | nodes.Test() | nodes.Not() | nodes.Dict():
                pass
            case _:
                return self.sketch(*node.iter_child_nodes())
        return ""

    def _field(self, owner: nodes.Expr, field: str) -> str:
        if isinstance(owner, nodes.Name) and f"{owner.name}.{field}" in self._variables:
            return self._variables[f"{owner.name}.{field}"]
        text = self.sketch(owner)
        return _FIELDS.get(field, "") if text == _MESSAGE else text

    def _assign(self, target: nodes.Node, text: str) -> None:
        match target:
            case nodes.Name(name=name):
                pass
            case nodes.NSRef():
                name = f"{target.name}.{target.attr}"
            case _:
                return
        # One branch often sets the content, and the other a stand-in for it.
        if CONTENT in text or CONTENT not in self._variables.get(name, ""):
            self._variables[name] = text

    def _formatted(self, pattern: nodes.Expr | None, arguments: list[nodes.Expr]) -> str:
        text = self.sketch(pattern).replace("%s", "{}")
        for argument in arguments:
            text = text.replace("{}", self.sketch(argument), 1)[:_MAX_SKETCH]
        return text

    def _call(self, name: str, call: nodes.Call) -> str:
        if not (macro := self._macros.pop(name, None)):  # it is out while it is followed, so recursion ends
            return ""
        outside, parameters = self._variables, [parameter.name for parameter in macro.args]
        given = [*zip(parameters, call.args, strict=False), *((word.key, word.value) for word in call.kwargs)]
        self._steps += len(outside)
        self._variables = outside | dict.fromkeys(parameters, "") | {key: self.sketch(value) for key, value in given}
        text = self.sketch(*macro.body)
        self._variables, self._macros[name] = outside, macro
        return text

    def _loop(self, loop: nodes.For) -> str:
        """An outermost loop is taken to be over the messages, and an inner one over the parts of its sequence."""
        self._assign(loop.target, self.sketch(loop.iter) if self._depth else _MESSAGE)
        self._depth += 1
        text = self._branches([(loop.test, loop.body)])
        self._depth -= 1
        if self._depth:  # what else it writes is the markup of images or tool calls
            return CONTENT if CONTENT in text else ""
        if CONTENT in text:
            self.turns.append(text)
        return text

    def _branches(self, arms: Iterable[tuple[nodes.Node | None, Iterable[nodes.Node]]]) -> str:
        texts = []
        for test, body in arms:
            holds = test is None or self._holds(test)
            if holds is not False:
                texts.append(self.sketch(*body))
            if holds:
                break
        return "".join(texts)

    def _holds(self, test: nodes.Node) -> bool | None:
        """For a plain answer of the assistant; None if that does not decide it."""
        match test:
            case nodes.Not(node=inner):
                return None if (holds := self._holds(inner)) is None else not holds
            case nodes.And() | nodes.Or():
                sides, deciding = {self._holds(test.left), self._holds(test.right)}, isinstance(test, nodes.Or)
                return deciding if deciding in sides else None if None in sides else not deciding
            case nodes.Compare(expr=left, ops=[nodes.Operand(op="eq" | "ne" | "in" | "notin" as op, expr=right)]):
                if self.sketch(left) == _ROLE and (roles := self.sketch(right).lower()):
                    return any(role in roles for role in _ASSISTANT) == (op in ("eq", "in"))
                return op == "notin" if left == nodes.Const("tool_calls") else None
            case nodes.Test(name="defined", node=inner):
                return False if self._holds(inner) is False else None
            case nodes.Name(name="add_generation_prompt"):
                return False
        return False if (lookup := _lookup(test)) and lookup[1] == "tool_calls" else None


def _lookup(node: nodes.Node) -> tuple[nodes.Expr, str] | None:
    """The two sides of a.b, a["b"] or a.get("b")."""
    match node:
        case (
            nodes.Getattr(node=owner, attr=field)
            | nodes.Getitem(node=owner, arg=nodes.Const(value=field))
            | nodes.Call(node=nodes.Getattr(node=owner, attr="get"), args=[nodes.Const(value=field), *_])
        ):
            return owner, str(field)
    return None
