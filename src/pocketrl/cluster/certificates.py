"""The certificates of one cluster: an authority, and the certificate that its members share."""

import datetime
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from pocketrl.base.errors import PocketError
from pocketrl.cluster.network import AUTHORITY, MEMBER

# A board with no clock of its own starts in 1970.
VALID_FROM = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
VALID_FOR = datetime.timedelta(days=3650)
PEM = serialization.Encoding.PEM


def make_certificates(folder: Path) -> None:
    """Fill a new folder. The authority's key is not kept, so nobody can sign another member."""
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise PocketError(
            f"{folder} is in use, and new certificates would lock out the devices that have the "
            "old ones. Name a new folder."
        )
    signer, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    secret = key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    (folder / AUTHORITY).write_bytes(_certificate(signer, signer))
    (folder / MEMBER).touch(mode=0o600)
    (folder / MEMBER).write_bytes(secret + _certificate(key, signer))


def _certificate(key: ec.EllipticCurvePrivateKey, signer: ec.EllipticCurvePrivateKey) -> bytes:
    authority, member = (
        x509.Name.from_rfc4514_string(f"CN=pocketrl {n}") for n in ("CA", "member")
    )
    return (
        x509.CertificateBuilder()
        .subject_name(authority if key is signer else member)
        .issuer_name(authority)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(VALID_FROM)
        .not_valid_after(datetime.datetime.now(datetime.UTC) + VALID_FOR)
        .add_extension(x509.BasicConstraints(ca=key is signer, path_length=None), critical=True)
        .sign(signer, hashes.SHA256())
        .public_bytes(PEM)
    )
