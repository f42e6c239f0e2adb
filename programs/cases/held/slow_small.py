"""A dictionary keeps about 300 bytes of small objects for each finished request.

From https://github.com/vllm-project/vllm/pull/17567
"""


class Cached:
    def __init__(self, request: str) -> None:
        self.request, self.tokens = request, [1, 2, 3]


cached: dict[str, Cached] = {}


def handle(number: int) -> int:
    request = f"request-{number:012d}"
    words = [f"{number}-{index}" for index in range(12)]
    body = bytearray(4096)
    cached[request] = Cached(request)  # cause
    return len(words) + len(body)


for number in range(100_000):
    handle(number)
