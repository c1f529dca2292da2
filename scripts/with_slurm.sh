#!/usr/bin/env bash
# Run a command beside a private one-node Slurm: scripts/with_slurm.sh COMMAND...
# The daemons get namespaces of their own, with no network but loopback, and end with the command.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

if [ "${1:-}" != --inside ]; then
    for program in slurmctld slurmd sbatch munged unshare ip; do
        command -v $program >/dev/null || {
            echo "$program is missing. On Debian: apt install slurmctld slurmd slurm-client munge iproute2" >&2
            exit 1
        }
    done
    [ "$(id -u)" = 0 ] || { echo "slurmd needs root. Use sudo, or a container." >&2; exit 1; }
    home=$(mktemp -d)
    trap 'rm -rf "$home"' EXIT
    unshare --net --pid --uts --fork --kill-child --mount-proc "$0" --inside "$home" "$@"
    exit
fi
home=$2
shift 2

hostname localhost
ip link set lo up
ip link add nes0 type veth peer name nes1 # Slurm resolves nothing unless a second interface has an address
ip address add 127.0.0.2/8 dev nes0
ip link set nes0 up

mkdir "$home/state" "$home/spool"
(umask 077 && head -c 128 /dev/urandom >"$home/key")
export SLURM_CONF=$home/slurm.conf
cat >"$SLURM_CONF" <<CONF
ClusterName=nes
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$home/munge
StateSaveLocation=$home/state
SlurmdSpoolDir=$home/spool
SlurmctldPidFile=$home/slurmctld.pid
SlurmdPidFile=$home/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
KillWait=5
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000
PartitionName=main Nodes=localhost Default=YES PriorityTier=1
PartitionName=urgent Nodes=localhost PriorityTier=2
CONF

munged --foreground --force --key-file "$home/key" --socket "$home/munge" \
    --pid-file "$home/munge.pid" --seed-file "$home/munge.seed" >"$home/munge.log" 2>&1 &
for _ in $(seq 50); do [ -S "$home/munge" ] || sleep 0.1; done
slurmctld -D >"$home/slurmctld.log" 2>&1 &
slurmd -D >"$home/slurmd.log" 2>&1 &
for _ in $(seq 60); do
    if [ "$(sinfo -h -p main -o %t 2>/dev/null)" = idle ]; then
        "$@"
        exit
    fi
    sleep 0.5
done
echo "Slurm did not start." >&2
tail "$home"/*.log >&2
exit 1
