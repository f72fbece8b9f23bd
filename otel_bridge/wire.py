"""Protobuf framing, so that encoded spans can be joined into a request without parsing them."""

_ONE_BYTE = [bytes((number,)) for number in range(128)]


def varint(number: int) -> bytes:
    if 0 <= number < 128:
        return _ONE_BYTE[number]
    number &= 2**64 - 1
    encoded = bytearray()
    while number > 127:
        encoded.append(number & 127 | 128)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def field(number: int, payload: bytes) -> bytes:
    """A length-delimited field with a number below 16."""
    return b"%c%b%b" % (number << 3 | 2, varint(len(payload)), payload)
