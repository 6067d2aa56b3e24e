#!/usr/bin/env bash
# A real Slurm on this machine, for trying `sotlab submit` and for the tests.
#
#   slurm/local.sh start DIR [NODES [GPUS]]    then: export SLURM_CONF=DIR/slurm.conf
#   slurm/local.sh stop DIR
#
# By default it has one node and no GPU. Further nodes are further daemons on this machine, and
# its GPUs are only names. It has its own key, ports and state, so it leaves any other Slurm alone.
# A job in the partition `urgent` preempts those in `main`.
# On Debian or Ubuntu it needs: apt-get install slurmctld slurmd slurm-client munge
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

fail() {
  echo "slurm/local.sh: $1" >&2
  exit 2
}

free_ports() {
  python3 -c 'import socket, sys
held = [socket.create_server(("127.0.0.1", 0)) for _ in range(int(sys.argv[1]))]
print(*(own.getsockname()[1] for own in held))' "$1"
}

# daemon NAME COMMAND...
daemon() {
  setsid "${@:2}" </dev/null >>"$dir/$1.log" 2>&1 &
  echo $! >>"$dir/daemons"
}

# within SECONDS COMMAND...: try until it succeeds.
within() {
  local end=$((SECONDS + $1))
  until "${@:2}"; do
    ((SECONDS < end)) || return 1
    sleep 0.2
  done
}

nodes_are_idle() { [[ $(sinfo --noheader --partition=main --Node --states=idle --responding 2>/dev/null | wc -l) == "$nodes" ]]; }
queue_is_empty() { [[ -z $(timeout 5 squeue --noheader 2>/dev/null) ]]; }
# A process id may have been reused since it was written down.
is_ours() { grep -qzxF "SLURM_CONF=$SLURM_CONF" "/proc/$1/environ" 2>/dev/null; }
has_ended() { ! is_ours "$1"; }

configure() {
  local ports node gpu
  read -ra ports <<<"$(free_ports $((nodes + 1)))"
  cat >"$SLURM_CONF" <<CONF
ClusterName=local
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=${ports[0]}
SlurmUser=$(id -un)
SlurmdUser=$(id -un)
AuthInfo=socket=$dir/munge.socket
StateSaveLocation=$dir/state
SlurmdSpoolDir=$dir/spool-%n
SlurmctldPidFile=$dir/slurmctld.pid
SlurmdPidFile=$dir/slurmd-%n.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
GresTypes=gpu
MailProg=/bin/true
ReturnToService=2
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
PartitionName=main Nodes=ALL Default=YES GraceTime=120
PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF
CONF
  # Slurm listens on the host name's address or on all. Either way it takes only signed messages.
  if [[ $(getent ahostsv4 "$(hostname)") == "127.0.0.1 "* ]]; then
    echo "CommunicationParameters=NoCtldInAddrAny,NoInAddrAny" >>"$SLURM_CONF"
  fi
  echo "CgroupPlugin=cgroup/v1" >"$dir/cgroup.conf"
  : >"$dir/gres.conf"
  for ((node = 1; node <= nodes; node++)); do
    echo "NodeName=node$node NodeHostname=localhost NodeAddr=127.0.0.1 Port=${ports[node]}" \
      "CPUs=$((gpus > 2 ? gpus : 2)) RealMemory=65536 Gres=gpu:$gpus" >>"$SLURM_CONF"
  done
  for ((gpu = 0; gpu < gpus; gpu++)); do
    : >"$dir/gpu$gpu"
    echo "Name=gpu File=$dir/gpu$gpu" >>"$dir/gres.conf"
  done
}

start() {
  local command node
  for command in munged slurmctld slurmd sbatch; do
    command -v $command >/dev/null ||
      fail "$command is not found. Run: apt-get install slurmctld slurmd slurm-client munge"
  done
  [[ ! -e $dir/daemons ]] || fail "$dir is in use. Run: slurm/local.sh stop $dir"
  [[ ! -e $SLURM_CONF || -e $dir/munge.key ]] || fail "$dir holds another slurm.conf. Give a new folder."
  mkdir -p "$dir/state"
  configure
  (umask 077 && head -c 1024 /dev/urandom >"$dir/munge.key")
  daemon munged munged --foreground --force --key-file="$dir/munge.key" \
    --socket="$dir/munge.socket" --pid-file="$dir/munged.pid" --seed-file="$dir/munge.seed"
  within 20 test -S "$dir/munge.socket" || { stop; fail "munged did not start. See $dir/munged.log."; }
  daemon slurmctld slurmctld -D -c
  for ((node = 1; node <= nodes; node++)); do
    daemon "node$node" slurmd -D -N "node$node"
  done
  within 60 nodes_are_idle || { stop; fail "Slurm did not start. See the logs in $dir."; }
  echo "export SLURM_CONF=$SLURM_CONF"
}

stop() {
  local pid
  [[ -e $dir/daemons ]] || fail "no Slurm was started in $dir."
  timeout 5 scancel --user="$(id -un)" 2>/dev/null || true
  within 45 queue_is_empty || echo "slurm/local.sh: some jobs did not end." >&2
  for pid in $(tac "$dir/daemons"); do
    if is_ours "$pid"; then
      kill "$pid"
      within 10 has_ended "$pid" || kill -KILL "$pid"
    fi
  done
  rm "$dir/daemons"
}

[[ ${1:-} =~ ^(start|stop)$ && -n ${2:-} ]] || fail "give: start DIR [NODES [GPUS]], or: stop DIR"
dir=$(realpath -m -- "$2") nodes=${3:-1} gpus=${4:-0}
[[ $dir =~ ^[[:alnum:]/._-]{1,80}$ ]] || fail "DIR must be a short path of letters, digits and /._-"
[[ $nodes =~ ^[1-9]$ && $gpus =~ ^[0-9]$ ]] || fail "NODES is 1 to 9, and GPUS 0 to 9."
export SLURM_CONF=$dir/slurm.conf
"$1"
