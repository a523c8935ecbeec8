#!/usr/bin/env bash
# Runs a two-node SLURM on loopback until it is sent SIGTERM. Needs root and Debian's slurm-wlm and munge.
# Usage: slurm.sh FOLDER [LINE...], then export SLURM_CONF=FOLDER/slurm.conf. Each LINE is added to that file.
# Several can run at once. A job in the partition `urgent` pre-empts those in `test`.
set -euo pipefail
folder=$1
shift
host=$(hostname -s)
mkdir -p "$folder"/{state,spool/127.0.0.2,spool/127.0.0.3}
read -r controller first second < <(python3 -c "
import socket
print(*(server.getsockname()[1] for server in [socket.create_server(('127.0.0.1', 0)) for _ in range(3)]))")

# Ranks meet at the first node's name, so names are addresses, and at a port that follows from the job's id.
cat > "$folder/slurm.conf" <<CONF
ClusterName=test
SlurmctldHost=$host(127.0.0.1)
SlurmctldPort=$controller
FirstJobId=$controller
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket=$folder/munge.socket,cred_expire=10
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool/%n
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=2
ReturnToService=2
KillOnBadExit=1
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=DEFAULT CPUs=32 RealMemory=256000
NodeName=127.0.0.2 NodeAddr=127.0.0.1 Port=$first
NodeName=127.0.0.3 NodeAddr=127.0.0.1 Port=$second
PartitionName=test Nodes=ALL Default=YES State=UP
PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF State=UP
CONF
printf '%s\n' "$@" >> "$folder/slurm.conf"
export SLURM_CONF=$folder/slurm.conf

stop() {
    scancel --partition=test || true
    scancel --partition=urgent || true
    for _ in {1..40}; do  # A job that outlived its slurmd would never be killed.
        [ -n "$(squeue --noheader)" ] || break
        sleep 1
    done
    kill $(jobs -p)
    wait
}

head -c 128 /dev/urandom > "$folder/munge.key"
chmod 600 "$folder/munge.key"
trap stop EXIT
munged --foreground --force --key-file="$folder/munge.key" --socket="$folder/munge.socket" \
    --pid-file="$folder/munged.pid" --seed-file="$folder/munged.seed" &
until [ -S "$folder/munge.socket" ]; do sleep 0.1; done
slurmctld -D &
slurmd -D -N 127.0.0.2 &
slurmd -D -N 127.0.0.3 &
wait
