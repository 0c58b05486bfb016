"""Writes a systemd unit for one node. See systemd.service(5) and systemd.exec(5)."""

from bqfl.launcher.deploy.service import Service
from bqfl.launcher.errors import UserError
from bqfl.qnn.engine.backend import Device

_FIRST_UNPRIVILEGED_PORT = 1024


def render_unit(service: Service, python: str, device: Device) -> str:
    """It leaves out MemoryDenyWriteExecute, since JAX compiles to machine code as it runs, and
    PrivateTmp, which would hide a home under /tmp."""
    if not python.isprintable() or set(python) & set("\"'\\"):
        raise UserError(
            f"systemd runs no program with a quote, a backslash or a control character in its "
            f"path, as in {python!r}; install BQFL in another folder"
        )
    home = _quote(str(service.home))
    has_low_port = any(address.port < _FIRST_UNPRIVILEGED_PORT for address in service.listeners)
    capabilities = "CAP_NET_BIND_SERVICE" if has_low_port else ""
    return f"""\
# Written by `bqfl service`. See docs/deployment.md.

[Unit]
Description=BQFL node {service.name.removeprefix("bqfl-")}
Wants=network-online.target
After=network-online.target
RequiresMountsFor={home}
StartLimitIntervalSec=10min
StartLimitBurst=10

[Service]
Type=exec
User={service.user}
Group={service.group}
# The colon keeps systemd from reading a $ as a variable.
ExecStart=:{_quote(python)} -P -m bqfl node --device {device} {home}
SyslogIdentifier=%N
Restart=on-failure
RestartSec=5s
# Status 2 is a mistake that only you can put right. The journal names it.
RestartPreventExitStatus=2

# The node may write only to its home, and to a temporary folder of its own.
ProtectSystem=strict
ProtectHome=read-only
ReadWritePaths={home}
RuntimeDirectory=%N
RuntimeDirectoryMode=0700
Environment=TMPDIR=%t/%N
UMask=0077
CapabilityBoundingSet={capabilities}
AmbientCapabilities={capabilities}
NoNewPrivileges=yes
PrivateDevices={"yes" if device == "cpu" else "no"}
ProtectControlGroups=yes
ProtectKernelLogs=yes
ProtectKernelModules=yes
ProtectKernelTunables=yes
LockPersonality=yes
RestrictNamespaces=yes
RestrictRealtime=yes
RestrictSUIDSGID=yes
RestrictAddressFamilies=AF_INET AF_INET6 AF_NETLINK AF_UNIX
SystemCallArchitectures=native
SystemCallFilter=@system-service
SystemCallErrorNumber=EPERM

[Install]
WantedBy=multi-user.target
"""


def _quote(path: str) -> str:
    """As one word. systemd would read a lone % as a specifier."""
    return '"' + path.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'
