#!/usr/bin/env bash
# Runs a one-node SLURM on loopback until it is sent SIGTERM. Needs root and Debian's slurm-wlm and munge.
# Usage: slurm.sh FOLDER, then export SLURM_CONF=FOLDER/slurm.conf
set -euo pipefail
folder=$1
mkdir -p "$folder"/{state,spool}
host=$(hostname -s)

cat > "$folder/slurm.conf" <<CONF
ClusterName=test
SlurmctldHost=$host(127.0.0.1)
SlurmctldPort=16817
SlurmdPort=16818
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket=$folder/munge.socket,cred_expire=10
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=2
ReturnToService=2
NodeName=$host NodeAddr=127.0.0.1 CPUs=32
PartitionName=test Nodes=$host Default=YES State=UP
CONF
export SLURM_CONF=$folder/slurm.conf

head -c 128 /dev/urandom > "$folder/munge.key"
chmod 600 "$folder/munge.key"
trap 'scancel --partition=test; kill $(jobs -p); wait' EXIT
munged --foreground --force --key-file="$folder/munge.key" --socket="$folder/munge.socket" \
    --pid-file="$folder/munged.pid" --seed-file="$folder/munged.seed" &
until [ -S "$folder/munge.socket" ]; do sleep 0.1; done
slurmctld -D &
slurmd -D -N "$host" &
wait
