"""A quick, seeded run of the fuzzers."""

from ferrule.errors import ProviderError
from ferrule.models.http.sse import EventParser
from tests.models import fuzz, wire
from tests.models.helpers import codec_of, decode_stream
from tests.models.servers import Say


def test_events_do_not_depend_on_how_bytes_are_split():
    for seed in range(3000):
        fuzz.sse_case(seed)


def test_a_damaged_response_is_an_error_or_a_usable_message(api):
    for seed in range(1000):
        fuzz.codec_case(api, seed)


def test_a_stream_cut_at_any_byte_is_an_error_or_the_whole_message(api):
    codec = codec_of(api)
    data = wire.framed(wire.events(api, Say("Wörds.", [("pay", {"sum": 1000}, "a"), ("pay", {}, "b")], "Hm."), {}, 9))
    whole, failed = decode_stream(codec, [data]), 0
    for end in range(len(data)):
        try:
            assert decode_stream(codec, [data[:end]]).parts == whole.parts
        except ProviderError as error:
            assert error.retry
            failed += 1
    assert failed > len(data) - 100


def test_a_long_line_in_small_chunks():
    parser = EventParser()
    assert not any(map(parser.feed, [b"data: ", *[b"x" * 100] * 50_000]))
    assert parser.feed(b"\n\n") == [b"x" * 5_000_000]
