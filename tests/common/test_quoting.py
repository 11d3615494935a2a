"""What is quoted reads back as one token."""

import pytest
from sqlglot.tokenizer_core import TokenType

from joinshuffle.common.quoting import quoted_name, quoted_text
from joinshuffle.sql.parse.lexer import tokenize


@pytest.mark.parametrize("content", ["select", "it's", 'a""b"', "'; -- \\", "`東京`\n/*"])
def test_the_lexer_reads_back_what_is_quoted(content):
    tokens = tokenize(f"{quoted_name(content)} {quoted_text(content)}")
    assert [token.token_type for token in tokens] == [TokenType.IDENTIFIER, TokenType.STRING]
    assert [token.text for token in tokens] == [content, content]
