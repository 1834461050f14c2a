#!/usr/bin/env bash
# packaging/trials/slurm.sh [KT]
#
# Runs the `srun` commands of docs/ci.md against a real single-node Slurm. Needs root, Debian 12
# and iproute2. The packages are unpacked, not installed, and the daemons live in namespaces of
# their own: they see only a loopback interface and end with this script.
set -euo pipefail

cache=${KT_TEST_CACHE:-$HOME/.cache/kt-tests}
root=$cache/slurm
kt=$(realpath "${1:-$(dirname "$0")/../../target/debug/kt}")

unpack_slurm() {
    mkdir -p "$root/debs"
    (cd "$root/debs" && apt-get download -qq slurmctld slurmd slurm-client slurm-wlm-basic-plugins \
        munge libmunge2 libhwloc15 libnuma1 liblua5.1-0)
    for package in "$root"/debs/*.deb; do dpkg-deb --extract "$package" "$root"; done
    rm -r "$root/debs"
    touch "$root/READY"
}

if [ "$$" != 1 ]; then
    [ -e "$root/READY" ] || unpack_slurm
    exec unshare --net --uts --pid --mount-proc --fork --kill-child bash "$0" "$kt"
fi

fail() {
    echo "FAILED: $1" >&2
    tail -n 20 "$work"/*.log >&2
    exit 1
}

start_slurm() {
    local libraries=$root/usr/lib/x86_64-linux-gnu
    ip link set lo up
    # Slurm's resolver asks for configured addresses only, and 127.0.0.1 does not count as one.
    ip address add 127.0.0.2/8 dev lo
    hostname "$host"
    echo "127.0.0.1 localhost $host" >hosts
    mount --bind hosts /etc/hosts

    export PATH=$root/usr/bin:$root/usr/sbin:$PATH SLURM_CONF=$work/slurm.conf
    export LD_LIBRARY_PATH=$libraries:$libraries/slurm-wlm
    cat >slurm.conf <<CONF
ClusterName=trial
SlurmctldHost=$host(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$work/munge.socket
PluginDir=$libraries/slurm-wlm
StateSaveLocation=$work/state
SlurmdSpoolDir=$work/spool
SlurmctldPidFile=$work/slurmctld.pid
SlurmdPidFile=$work/slurmd.pid
ProctrackType=proctrack/linuxproc
MpiDefault=none
NodeName=node-1 NodeHostname=$host NodeAddr=127.0.0.1 CPUs=1
PartitionName=all Nodes=ALL Default=YES State=UP
CONF
    mkdir state spool
    mungekey --create --keyfile "$work/munge.key"
    munged --force --key-file munge.key --socket "$work/munge.socket" --pid-file "$work/munged.pid" \
        --log-file "$work/munged.log" --seed-file "$work/munge.seed"
    slurmctld-wlm -D >slurmctld.log 2>&1 &
    slurmd-wlm -D -d "$root/usr/sbin/slurmstepd-wlm" >slurmd.log 2>&1 &
    for _ in $(seq 60); do
        [ "$(sinfo --noheader --format %T 2>/dev/null)" = idle ] && return
        sleep 0.5
    done
    fail "the node never became idle"
}

host=private-host-name
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
start_slurm
each_node=(timeout 120 srun --nodes 1 --ntasks-per-node 1)

mkdir fleet
"${each_node[@]}" "$kt" doctor --save 'fleet/{node}.json' >doctor.log || fail "kt doctor under srun"
snapshots=(fleet/*.json)
[ -s "${snapshots[0]}" ] || fail "no snapshot was saved"
if grep -r "$host" fleet || [[ ${snapshots[0]} == *$host* ]]; then fail "{node} revealed the host's name"; fi

"${each_node[@]}" "$kt" doctor --save 'fleet/{host}.json' >doctor.log || fail "kt doctor under srun"
[ -s "fleet/$host.json" ] || fail "{host} did not name the file after the host"
"$kt" diff fleet/*.json >diff.log || fail "two snapshots of one node differ"

"${each_node[@]}" "$kt" preflight --artifacts artifacts >preflight.log || fail "kt preflight under srun"
[ -s artifacts/manifest.json ] || fail "kt preflight built nothing"

status=0
"${each_node[@]}" "$kt" doctor --python "$work/no-such-environment" >missing.log 2>&1 || status=$?
[ "$status" != 0 ] || fail "srun did not pass on a node's failure"

echo "passed: $(srun --version), snapshots ${snapshots[0]} and fleet/$host.json"
