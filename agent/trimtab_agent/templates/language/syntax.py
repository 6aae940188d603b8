"""gotpl's parser, mended where it reads a template differently from Go."""

import codecs
import re
from functools import lru_cache

from gotpl.parse import nodes
from gotpl.parse.lexer import lex
from gotpl.parse.parser import DEFAULT_LIMITS, _Parser
from gotpl.parse.semantic import _SemanticValidator
from gotpl.runtime.values import number_value

from trimtab_agent.templates.language.values import from_bytes
from trimtab_shared.template_functions import SUPPORTED

_ESCAPE = re.compile(rb"\\(?:u(....)|U(........)|x..|[0-7]{3}|.)")


class _ChainingParser(_Parser):
    def parse_term(self) -> nodes.TermNode:
        """Read `scratch.Get` as `(scratch).Get`."""
        term = super().parse_term()
        if not isinstance(term, nodes.IdentifierNode):
            return term
        fields, end = self.collect_following_fields(term.end)
        if not fields:
            return term
        command = nodes.CommandNode((term,), term.start, term.end)
        pipeline = nodes.PipeNode((), False, (command,), term.start, term.end)
        return nodes.ParenthesizedNode(pipeline, fields, term.start, end)


class _Validator(_SemanticValidator):
    def validate_term(self, term: nodes.TermNode, scope: set[str]) -> None:
        """Allow a declaration in parentheses, as in `if ($x := .Name)`."""
        if isinstance(term, nodes.ParenthesizedNode):
            self.validate_pipeline(term.pipeline, scope, max_declarations=1)
        else:
            super().validate_term(term, scope)


@lru_cache(maxsize=2)  # a template is rendered again as its inputs arrive
def parse(source: str, delimiters: tuple[str, str]) -> nodes.ParsedTemplate:
    """Raises gotpl's `TemplateSyntaxError`."""
    tokens = tuple(lex(source, left_delimiter=delimiters[0], right_delimiter=delimiters[1]))
    template = _ChainingParser(source, tokens, "", DEFAULT_LIMITS).parse_document()
    for body in (template.root, *(definition.body for definition in template.definitions)):
        _Validator(source, SUPPORTED).validate_list(body, {"$"})
    return template


def constant(node: nodes.TermNode) -> object:
    match node:
        case nodes.StringNode() if node.quoted.startswith('"') and "\\" in node.quoted:
            # gotpl reads \xNN as a character. It is a byte.
            return from_bytes(_ESCAPE.sub(_unescape, node.quoted[1:-1].encode()))
        case nodes.StringNode() | nodes.BoolNode():
            return node.value
        case nodes.CharacterNode():
            return ord(node.value)
        case nodes.NumberNode() if re.fullmatch(r"[+-]?0[xX][0-9a-fA-F_]+", node.text):
            return int(node.text, 16)  # gotpl takes the digit E for an exponent
        case nodes.NumberNode() | nodes.ComplexNode():
            return number_value(node.text, is_complex=isinstance(node, nodes.ComplexNode))
    return None


def _unescape(escape: re.Match[bytes]) -> bytes:
    if digits := escape[1] or escape[2]:
        return chr(int(digits, 16)).encode()
    return codecs.decode(escape[0], "unicode_escape").encode("latin-1")
