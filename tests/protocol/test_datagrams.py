import random
import struct
import tracemalloc

import pylibsrtp
import pytest

from holeshot.protocol.datagrams import (
    KEY_BYTES,
    MAX_DATAGRAM_BYTES,
    MAX_MESSAGE_BYTES,
    DatagramDecoder,
    DatagramEncoder,
)

KEY = bytes(range(KEY_BYTES))
SSRC = 0x01020304


@pytest.fixture
def encoder():
    return DatagramEncoder(KEY, SSRC)


@pytest.fixture
def decoder():
    return DatagramDecoder(KEY, SSRC)


def decode_all(decoder, datagrams):
    return [message for datagram in datagrams if (message := decoder.decode_datagram(datagram))]


@pytest.mark.parametrize("size", [1, 1160, 1161, 2321, 25_003, MAX_MESSAGE_BYTES])
@pytest.mark.parametrize("loss_percent", [0, 5, 100])
def test_any_sufficient_subset_recovers_message_once(encoder, decoder, size, loss_percent):
    rng = random.Random(size)
    data_count = -(-size // 1160)
    for extra_count in (0, 0, 0, 1):
        message = rng.randbytes(size)
        datagrams = encoder.encode_message(message, loss_percent)
        assert max(map(len, datagrams)) <= MAX_DATAGRAM_BYTES
        assert decode_all(decoder, rng.sample(datagrams, data_count + extra_count)) == [message]


@pytest.mark.parametrize("loss_percent", [1, 5, 10])
def test_parity_delivers_99_5_percent_at_random_loss(encoder, decoder, loss_percent):
    rng = random.Random(0)
    delivered_count = 0
    for _ in range(1000):
        datagrams = encoder.encode_message(bytes(rng.randrange(100, 20_000)), loss_percent)
        received = [datagram for datagram in datagrams if rng.random() >= loss_percent / 100]
        delivered_count += len(decode_all(decoder, received))
    assert delivered_count >= 995
    measured_loss = 1 - decoder.received_count / decoder.expected_count
    assert measured_loss == pytest.approx(loss_percent / 100, rel=0.25)


def test_sequence_number_wraps_around(encoder, decoder):
    for _ in range(410):
        assert decode_all(decoder, encoder.encode_message(bytes(MAX_MESSAGE_BYTES), 0))
    assert decoder.expected_count == decoder.received_count > 0x10000


def test_message_is_encrypted(encoder):
    assert not any(b"secret" in datagram for datagram in encoder.encode_message(b"secret" * 999, 5))


def test_forged_replayed_truncated_and_oversized_datagrams_are_counted(encoder, decoder):
    datagram = encoder.encode_message(b"control", 0)[0]
    invalid = [datagram[:size] for size in range(len(datagram))]
    for index in range(len(datagram)):
        invalid.append(datagram[:index] + bytes([datagram[index] ^ 1]) + datagram[index + 1 :])
    invalid += [datagram + b"x", datagram + bytes(60_000)]
    invalid += DatagramEncoder(bytes(KEY_BYTES), SSRC).encode_message(b"forged", 0)
    assert decode_all(decoder, [*invalid, datagram, datagram]) == [b"control"]
    assert (decoder.rejected_count, decoder.received_count) == (len(invalid) + 1, 1)


def test_authentic_datagrams_with_random_fields_use_bounded_memory(decoder):
    rng = random.Random(0)
    policy = pylibsrtp.Policy(
        KEY, pylibsrtp.Policy.SSRC_SPECIFIC, SSRC, pylibsrtp.Policy.SRTP_PROFILE_AEAD_AES_128_GCM
    )
    protect = pylibsrtp.Session(policy).protect
    sizes = [0, 1, 1160, 2320, 3480, MAX_MESSAGE_BYTES, MAX_MESSAGE_BYTES + 1160, 2**32 - 1]
    completed_count = 0
    tracemalloc.start()
    for sequence_number in range(1, 10_000):
        message_id = sequence_number // 4 + rng.randrange(3)
        index, parity_count = (rng.choice([0, 1, 2, 3, 4, 200, 254, 255]) for _ in range(2))
        fields = (sequence_number, message_id, SSRC, index, parity_count, rng.choice(sizes))
        packet = struct.pack(">HHIIBBI", 0x8060, *fields) + rng.randbytes(1160)
        length = rng.choice([len(packet)] * 5 + [12, 17, 18, 19, 600])
        completed_count += decoder.decode_datagram(protect(packet[:length])) is not None
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert completed_count > 100 and decoder.rejected_count > 1000
    assert peak_bytes < 5e6
