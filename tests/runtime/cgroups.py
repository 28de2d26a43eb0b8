"""Trees of cgroups: what /proc/self/cgroup says, the files of limits, and the CPUs that those allow."""

SERVICE = "system.slice/app.service"


def _version_1(group, quota):
    return {f"cpu/{group}/cpu.cfs_quota_us": quota, f"cpu/{group}/cpu.cfs_period_us": 100000}


QUOTAS = [
    ("0::/", {"cpu.max": "150000 100000"}, 2),
    ("0::/", {"cpu.max": "max 100000"}, None),
    (f"0::/{SERVICE}", {f"{SERVICE}/cpu.max": "300000 100000"}, 3),
    (f"0::/{SERVICE}", {f"{SERVICE}/cpu.max": "500000 100000", "system.slice/cpu.max": "50000 100000"}, 1),
    (f"0::/{SERVICE}", {"user.slice/cpu.max": "100000 100000"}, None),
    ("1:cpu:/", _version_1(".", -1), None),
    ("2:cpu,cpuacct:/docker/unseen\n0::/", _version_1(".", 300000), 3),
    (f"3:cpuset:/a\n2:cpuacct,cpu:/{SERVICE}", _version_1(SERVICE, 400000) | _version_1("a", 100000), 4),
]


def write_cgroups(root, memberships, files):
    texts = {f"sys/fs/cgroup/{name}": text for name, text in files.items()} | {
        "proc/self/cgroup": memberships
    }
    for name, text in texts.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
