"""Name the valid DuckDB syntax that would otherwise be reported as a mistake, or read as something else.

Each form is a pattern over the statement's words, which are in upper case with one space between them. A string stands
there as ' and a quoted name as ", so that nothing inside quotes can match.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from sqlglot.tokenizer_core import Token, TokenType

from joinshuffle.errors import Error, UnsupportedError
from joinshuffle.sql.parse.lexer import place, word

_NAME = r'(?:\w+|")'
_STAND_INS = {TokenType.STRING: "'", TokenType.IDENTIFIER: '"', TokenType.PLACEHOLDER: "?"}
_QUERY_LIKE = "(DESCRIBE|SUMMARIZE|SHOW|TABLE)"

# These forms would parse, with another meaning. In a name, {} stands for the pattern's group.
_MISREAD = {
    rf"\. {_NAME} \(": "method chaining or a function's schema, as in x.f(),",
    r"\* (?:NOT )?(I?LIKE)": "* {}",
    rf"COUNT \( (?:DISTINCT )?{_NAME} \. \* \)": "COUNT(table.*)",
    r"\) EXPORT_STATE": "EXPORT_STATE",
    rf"(?:FROM|JOIN) \( {_QUERY_LIKE} {_NAME} \)": "{} as a query",
}

# These forms are looked for only in a statement that has failed to parse, so a column may have one's name.
_UNREAD = {
    rf"LAMBDA {_NAME}(?: , {_NAME})* :": "a lambda",
    rf"FOR {_NAME}(?: , {_NAME})? IN .{{1,200}}? \]": "a list comprehension",
    r"MAP \{": "a MAP literal",
    rf"(?:SELECT|FROM|JOIN) {_NAME} :": "a prefix alias (name: value)",
    r"# \d+": "a column by its position (#n)",
    r"OPERATOR \(": "OPERATOR(...)",
    r"BETWEEN (A?SYMMETRIC)": "BETWEEN {}",
    r"IS (?:NOT )?(JSON|OF)": "IS {}",
    r"(I?LIKE) (?:ANY|ALL|SOME)": "{} with ANY or ALL",
    rf"ESCAPE (?!FROM )(?:{_NAME}|\()": "ESCAPE with anything but a string",
    r"IN '(?! \))": "IN with a string on its right",
    r"OVERLAY \(": "OVERLAY",
    r"\* EXCEPT \( (?!SELECT )\S+": "* EXCEPT, for which you can write * EXCLUDE,",
    r"(ORDER|GROUP) BY \*": "{} BY *",
    r"GROUP BY DISTINCT": "GROUP BY DISTINCT",
    r"USING [<>]": "ORDER BY with USING",
    r"LIMIT \( [^()]* \) (?:%|PERCENT)(?: OFFSET| \)|$)": "LIMIT in percent",
    r"FOR (SHARE|READ ONLY)": "FOR {}",
    r"USING KEY": "USING KEY in WITH RECURSIVE",
    r"JOIN BY \(": "JOIN BY",
    rf"AT \( {_NAME} =>": "time travel with AT",
    r"(?:::|AS) \w+ ARRAY": "an ARRAY type",
    r"(?:::|AS) UNION \(": "the type UNION",
    r':: "': "a type name in quotes",
    r"TIME WITH TIME ZONE|TIMETZ '": "the type TIMETZ",
    r"(JSON|BIT|BITSTRING|UHUGEINT|BIGNUM|VARINT) '": "the type {}",
    r"(DECIMAL|NUMERIC|VARCHAR|TIMESTAMP) \( \d+(?: , \d+)? \) '": "a literal of the form {}(...) '...'",
    r"(?:SELECT|,|=) \( [^ (,]+ , \)": "a row value of one item, such as (a,),",
    rf"(?:\(|\)|UNION|INTERSECT|EXCEPT|ALL) {_QUERY_LIKE} {_NAME}": "{} as a query",
    r"[()] (INSERT(?= INTO| OR)|DELETE(?= FROM)|UPDATE(?= \S+ SET)|MERGE(?= INTO))": "the statement {}",
    r"^(?:SET|RESET) (VARIABLE|TIME ZONE|SESSION|GLOBAL|LOCAL)": "SET or RESET with {}",
    r"^EXPLAIN \( (?:FORMAT|ANALY[SZ]E|VERBOSE)": "EXPLAIN with options in parentheses",
}


@contextmanager
def naming_unsupported_forms(text: str, tokens: Sequence[Token]) -> Iterator[None]:
    """Surrounds the parsing of these tokens, and raises an error that names an unsupported form if they have one."""
    words = [_STAND_INS.get(token.token_type) or word(tokens, index) for index, token in enumerate(tokens)]

    def refuse(forms: Mapping[str, str]) -> None:
        spelled = " ".join(words)
        for pattern, name in forms.items():
            if match := re.search(rf"(?<!\S)(?:{pattern})(?!\S)", spelled):
                where = place(text, tokens[spelled.count(" ", 0, match.start())].start)
                raise UnsupportedError(f"{name.format(*match.groups())} is not supported ({where})") from None

    try:
        yield
    except Error:
        refuse(_UNREAD)
        raise
    refuse(_MISREAD)
