"""The trust policy: the addresses and files that a download may reach, by who named it."""

import ipaddress
from dataclasses import dataclass

from gallery.errors import UntrustedSource

_NAT64 = ipaddress.ip_network("64:ff9b::/96")


@dataclass(frozen=True)
class TrustPolicy:
    """Public addresses and the hub are always allowed."""

    private_addresses: bool = False
    local_files: bool = False
    hosts: tuple[str, ...] = ()  # `host` or `host:port`, allowed at any address

    def allows_host(self, host: str, port: int) -> bool:
        host = f"[{host}]" if ":" in host else host
        listed = {name.lower() for name in self.hosts}
        return self.private_addresses or not listed.isdisjoint([host, f"{host}:{port}"])

    def check_file(self, name: str) -> None:
        if not self.local_files:
            raise UntrustedSource(
                f"{name} is a file on the server, which a request may not name. "
                "Install it with `podium models install`, or list it in a gallery."
            )


OPERATOR = TrustPolicy(private_addresses=True, local_files=True)
PUBLIC = TrustPolicy()


def require_public(host: str, address: str) -> None:
    ip = ipaddress.ip_address(address)
    if isinstance(ip, ipaddress.IPv6Address):  # these forms lead on to an IPv4 address
        translated = ipaddress.IPv4Address(ip.packed[-4:]) if ip in _NAT64 else None
        ip = ip.ipv4_mapped or ip.sixtofour or translated or ip
    if not ip.is_global or ip.is_multicast or ip.is_reserved:
        raise UntrustedSource(
            f"{host} is at a private address, which a request may not reach. The server's "
            "operator can allow that host, or list the model in a gallery."
        )
