class RuleError(Exception):
    """Input breaks a rule of the chain. Never raised for a bug of ours."""


class EncodingError(RuleError):
    """Bytes are not the canonical encoding of the expected type."""


class SignatureError(RuleError):
    """A record is not signed by the member it names, on this chain."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise RuleError(problem)
