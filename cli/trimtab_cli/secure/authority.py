"""A certificate authority, and the certificates that it signs."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

AUTHORITY_DAYS = 20 * 365
# A host whose clock is behind must still accept a certificate that was made a moment ago.
_CLOCK_SKEW = timedelta(hours=1)


class Credential(NamedTuple):
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey

    @property
    def certificate_pem(self) -> str:
        return self.certificate.public_bytes(serialization.Encoding.PEM).decode()

    @property
    def key_pem(self) -> str:
        return self.key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        ).decode()


def read_credential(certificate_pem: bytes, key_pem: bytes) -> Credential:
    """Parse a certificate and its key. Raises ValueError if they are unusable or do not match."""
    certificate = x509.load_pem_x509_certificate(certificate_pem)
    try:
        key = serialization.load_pem_private_key(key_pem, None)
    except TypeError:
        raise ValueError("the key is encrypted") from None
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise ValueError("the key is not one that 'trimtab init' made")
    if key.public_key() != certificate.public_key():
        raise ValueError("the key is another certificate's")
    return Credential(certificate, key)


def new_authority() -> Credential:
    key = ec.generate_private_key(ec.SECP256R1())
    name = _name(f"trimtab CA {x509.random_serial_number() % 16**8:08x}")
    builder = _builder(name, key, AUTHORITY_DAYS, signs=True).issuer_name(name)
    return Credential(builder.sign(key, hashes.SHA256()), key)


def issue(authority: Credential, names: Sequence[str], days: int, *, serves: bool) -> Credential:
    """Issue a client certificate, valid for servers too if `serves`. `names[0]` is the subject."""
    key = ec.generate_private_key(ec.SECP256R1())
    uses = [ExtendedKeyUsageOID.CLIENT_AUTH, *[ExtendedKeyUsageOID.SERVER_AUTH] * serves]
    issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(authority.key.public_key())
    builder = (
        _builder(_name(names[0]), key, days, signs=False)
        .issuer_name(authority.certificate.subject)
        .add_extension(x509.SubjectAlternativeName(map(_general_name, dict.fromkeys(names))), False)
        .add_extension(x509.ExtendedKeyUsage(uses), critical=False)
        .add_extension(issuer, critical=False)
    )
    return Credential(builder.sign(authority.key, hashes.SHA256()), key)


def names_of(certificate_pem: bytes) -> list[str]:
    """Return a certificate's subject alternative names. Raises ValueError if it has none."""
    extensions = x509.load_pem_x509_certificate(certificate_pem).extensions
    try:
        names = extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except x509.ExtensionNotFound:
        raise ValueError("it holds no names") from None
    return [str(name.value) for name in names]


def _builder(
    subject: x509.Name, key: ec.EllipticCurvePrivateKey, days: int, *, signs: bool
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=signs,
        crl_sign=signs,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + timedelta(days=days))
        .add_extension(x509.BasicConstraints(signs, 0 if signs else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _name(common: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common[:64])])


def _general_name(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(name))
    except ValueError:
        return x509.DNSName(name)
