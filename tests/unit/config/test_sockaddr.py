from ipaddress import ip_interface

import pytest

from trimtab_shared.config.sockaddr import HostAddress, expand

HOST = [
    HostAddress("lo", ip_interface("127.0.0.1/8")),
    HostAddress("docker0", ip_interface("172.17.0.1/16")),
    HostAddress("eth0", ip_interface("fe80::1/64"), default=True),
    HostAddress("eth0", ip_interface("fd00::5/64"), default=True),
    HostAddress("eth0", ip_interface("10.0.3.5/24"), default=True),
    HostAddress("eth1", ip_interface("93.184.216.7/24")),
    HostAddress("eth2", ip_interface("192.168.0.2/24"), up=False),
    HostAddress("tun0", ip_interface("100.64.0.9/32")),
]


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("10.1.1.1", "10.1.1.1"),
        ("{{ GetPrivateIP }}", "10.0.3.5"),
        ("{{GetPrivateIP}}:4647", "10.0.3.5:4647"),
        ("127.0.0.1 {{ GetPublicIP }}", "127.0.0.1 93.184.216.7"),
        ("{{ GetPrivateIPs }}", "10.0.3.5 fd00::5 172.17.0.1 100.64.0.9"),
        ('{{ GetInterfaceIP "eth0" }}', "10.0.3.5"),
        ("{{ GetInterfaceIPs `eth0` }}", "10.0.3.5 fd00::5"),
        ('{{ GetDefaultInterfaces | attr "name" }}', "eth0"),
        (
            '{{ GetPrivateInterfaces | include "network" "172.16.0.0/12" | attr "address" }}',
            "172.17.0.1",
        ),
        (
            '{{ GetAllInterfaces | include "name" "^(eth|ens)" | include "flags" "forwardable|up"'
            ' | exclude "type" "IPv6" | sort "-address" | limit 2 | join "address" " " }}',
            "93.184.216.7 10.0.3.5",
        ),
        ('{{ GetAllInterfaces | include "rfc" "1918" | offset 2 | attr "name" }}', "eth2"),
    ],
)
def test_templates(template, expected):
    assert expand(template, lambda: HOST) == expected


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ GetPrivateIp }}", 'do not know "GetPrivateIp"'),
        ("{{ }}", "do not know"),
        ("{{ GetPrivateIP", "no closing"),
        ('{{ GetInterfaceIP "wlan0" }}', "finds no address"),
        ('{{ GetInterfaceIP "(" }}', "not a regular expression"),
        ("{{ GetAllInterfaces }}", "gives a list"),
        ("{{ GetPrivateIP | limit 1 }}", "needs a list"),
        ('{{ GetAllInterfaces | sort "colour" }}', 'do not know "sort colour"'),
    ],
)
def test_mistakes(template, message):
    with pytest.raises(ValueError, match=message):
        expand(template, lambda: HOST)
