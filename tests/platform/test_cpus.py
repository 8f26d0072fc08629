import pytest

from tfcy._platform import cpus


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000"}, 8),
        ({"cpu.max": "250000 100000\n"}, 2),
        ({"cpu.max": "20000 100000\n"}, 1),
        ({"pod/cpu.max": "300000 100000", "pod/own/cpu.max": "600000 100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "400000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 4),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 8),
    ],
)
def test_a_containers_quota_limits_the_cpus(tmp_path, monkeypatch, files, expected):
    monkeypatch.setattr(cpus, "visible_cpus", lambda: 8)
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {**files, "proc/self/cgroup": "3:memory:/x\n0::/pod/own\n"}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cpus.usable_cpus(tmp_path) == expected


V1, V2 = "cgroup cgroup rw,cpu,cpuacct", "cgroup2 none rw,nsdelegate"


@pytest.mark.parametrize(
    ("groups", "mounts", "quotas", "expected"),
    [
        (["4:cpu,cpuacct:/box"], [("/box", "/c", V1)], {"c": 2}, 2),
        (["4:cpu,cpuacct:/a/b/c"], [("/a", "/c", V1)], {"c/b": 3, "c/b/c": 5, "c/a": 1}, 3),
        (["4:cpu,cpuacct:/a:b"], [("/", "/c", V1)], {"c/a:b": 2}, 2),
        (["0::/pod/own"], [("/pod", "/c", V2)], {"c/own": 2, "c/pod/own": 1}, 2),
        (["0::/a b\\c"], [(r"/a\040b\134c", r"/my\040groups", V2)], {"my groups": 2}, 2),
        (["0::/"], [("/docker/1", "/c", V2)], {"c": 2}, 2),  # in a namespace of its own
        # These mounts show other groups.
        (["0::/boxes"], [("/box", "/c", V2)], {"c": 1, "c/es": 1}, 8),
        (["0::/../other"], [("/", "/c", V2)], {"c": 1, "other": 1}, 8),
        (["0::/b"], [("/a", "/c", V2), ("/", "/d", V2)], {"c": 1, "d/b": 4}, 4),
        (["3:cpuset:/"], [("/", "/c", "cgroup cgroup rw,cpuset")], {"c": 1}, 8),
        # In a hybrid, each hierarchy has its own path.
        (
            ["4:cpu,cpuacct:/one", "3:memory:/two", "0::/two"],
            [("/", "/c", V1), ("/", "/unified", V2)],
            {"c/one": 5, "c/two": 1, "unified/one": 1, "unified/two": 6},
            5,
        ),
    ],
)
def test_the_quota_is_found_where_it_is_mounted(
    tmp_path, monkeypatch, groups, mounts, quotas, expected
):
    monkeypatch.setattr(cpus, "visible_cpus", lambda: 8)
    lines = [f"30 25 0:26 {top} {folder} ro shared:9 - {rest}" for top, folder, rest in mounts]
    files = {
        "proc/self/cgroup": "\n".join(groups),
        "proc/self/mountinfo": "\n".join(["1 0 8:1 / /caf\xe9 rw - ext4 sda rw", "cut", *lines]),
    }
    for folder, count in quotas.items():
        files[f"{folder}/cpu.max"] = f"{count}000 1000\n"
        files[f"{folder}/cpu.cfs_quota_us"] = f"{count}000\n"
        files[f"{folder}/cpu.cfs_period_us"] = "1000\n"
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text, "latin-1")
    assert cpus.usable_cpus(tmp_path) == expected
