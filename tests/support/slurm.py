"""A Slurm cluster of one node, with keys, ports and files of its own. It needs root."""

import os
import secrets
import socket
import subprocess

from support.commands import free_port
from support.parts import wait_until

CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=2,batch_sched_delay=0
NodeName={host} NodeAddr=127.0.0.1 CPUs=8
PartitionName=all Nodes=ALL Default=YES
PartitionName=hidden Nodes=ALL Hidden=YES
"""


def slurm(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def start_cluster(commands, monkeypatch):
    folder, host = commands.folder, socket.gethostname().partition(".")[0]
    text = CONFIG.format(folder=folder, host=host, ports=[free_port(), free_port()])
    (folder / "slurm.conf").write_text(text)
    monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:/usr/sbin")
    (folder / "munge.key").touch(0o600)
    (folder / "munge.key").write_bytes(secrets.token_bytes(128))
    files = (f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed"))
    commands.start("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
    wait_until((folder / "munge.socket").exists)
    commands.start("slurmctld", "-D")
    commands.start("slurmd", "-D")
    wait_until(lambda: slurm("sinfo", "--partition=all", "--noheader", "--format=%t") == "idle")
