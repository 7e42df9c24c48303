//! The differences between the simulator and the recordings that are there on purpose.

/// A pattern for the line that reports the difference, and the reason for it.
pub const ALL: [(&str, &str); 5] = [
    (
        r#"at data.*\[storage/pve1/shared\]\.plugintype: real "dir", simulated "nfs"$"#,
        "The recorded `shared` was a directory that is marked as shared. The simulated one is NFS.",
    ),
    (
        r#"GET /storage/local at data\.path: real "/var/lib/vz","#,
        "Snippets are real files, so a simulated storage names its folder below the simulator's own.",
    ),
    (
        r"snapshots-vm #54 GET .* at data\[current\]\.running: real 0, simulated 1$",
        "After a rollback the start is a task of its own. The recording read before it had ended, and the replay waits.",
    ),
    (
        r"probe-container #81 GET .*/pending at data(\.length|\[(net10|nameserver|tty)\]\.)",
        "A hook that LXC runs after a stop applies what is pending. It had not run when the recording read.",
    ),
    (
        r"9 ha #\d+ PUT /cluster/ha/rules/ra at errors\.comment: real .*, simulated nothing$",
        "Without `type`, the real server calls a rule's other parameters unknown too. The simulator names only the lack.",
    ),
];
