# shellcheck shell=bash
# Sourced by the harness's scripts.

set -euo pipefail
shopt -s inherit_errexit

repository=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
# shellcheck disable=SC2034
harness=$repository/tests/harness
cache=${XDG_CACHE_HOME:-$HOME/.cache}/probebox-tests
PATH=$PATH:/usr/sbin
mkdir -p "$cache"

die() {
  echo "error: $*" >&2
  exit 1
}

# Prints the comment at the top of the running script.
usage() {
  sed -n '2,/^[^#]/s/^# \?//p' "$0" >&2
  exit 2
}

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# cached NAME FILL: prints the cache's folder NAME, first calling `FILL FOLDER` if it is missing.
# A folder gets its name only once it is whole.
cached() {
  local folder=$cache/$1
  [[ -d $folder ]] || (
    flock 9
    [[ ! -d $folder ]] || exit 0
    [[ ! -e $folder.partial ]] || as_root rm -rf "$folder.partial"
    mkdir "$folder.partial"
    "$2" "$folder.partial" >&2
    mv "$folder.partial" "$folder"
  ) 9>"$folder.lock"
  echo "$folder"
}

# take_slots N: waits for room for N VMs, and holds it for this script and what it starts.
# Emulation takes whole cores, so the machine runs two at most. Only the head of the queue gathers
# slots, so two scripts never hold one each and wait for the other's.
take_slots() {
  local queue slot number taken='' said=''
  [[ ! ${PROBEBOX_HAS_SLOTS:-} ]] || return 0
  export PROBEBOX_HAS_SLOTS=yes
  exec {queue}>"$cache/queue.lock"
  flock "$queue"
  while true; do
    for number in 1 2; do
      [[ $taken != *$number* ]] || continue
      exec {slot}>"$cache/slot-$number.lock"
      if flock -w 0.3 "$slot"; then taken+=$number; else exec {slot}>&-; fi
      ((${#taken} < $1)) || break 2
    done
    [[ $said ]] || echo "waiting for other VMs to end" >&2
    said=yes
  done
  exec {queue}>&-
}

# install_packages [LIST]
# shellcheck disable=SC2120
install_packages() {
  local package missing=()
  local installed
  installed=$(dpkg-query -W -f '${db:Status-Status} ${Package}\n')
  while read -r package _; do
    [[ $package == '' || $package == '#'* || $installed$'\n' == *$'\n'"installed $package"$'\n'* ]] ||
      missing+=("$package")
  done <"${1:-$repository/tests/packages.txt}"
  ((${#missing[@]})) || return 0
  apt_install "${missing[@]}"
}

apt_install() (
  echo "installing $*" >&2
  flock 9
  as_root apt-get -qq update
  as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=600 \
    install --no-install-recommends "$@" >/dev/null
) 9>"$cache/apt.lock"

# private_apt FOLDER ARCHITECTURE SUITE...: sets apt_options to package lists of our own, so that the
# machine's release and architectures neither matter nor change.
private_apt() {
  local state=$1 arch=$2 suite
  shift 2
  mkdir -p "$state/lists/partial" "$state/empty"
  for suite; do
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg]" \
      "${DEBIAN_MIRROR:-http://deb.debian.org}/$suite main"
  done >"$state/sources.list"
  apt_options=(
    -o "Dir::Etc::SourceList=$state/sources.list" -o "Dir::Etc::SourceParts=$state/empty"
    -o "Dir::State::Lists=$state/lists" -o Dir::State::Status=/dev/null
    -o "Dir::Cache=$state" -o Dir::Cache::PkgCache=packages.bin
    -o "APT::Architecture=$arch" -o "APT::Architectures=$arch" -o "APT::Sandbox::User=$(id -un)"
    -o Acquire::Languages=none -o Acquire::Retries=5
  )
  apt-get -qq "${apt_options[@]}" --error-on=any update
}

# build TARGET-OPTIONS...: builds those targets and prints the executables' paths.
# Always naming the whole workspace keeps one set of features, so wasmtime is compiled once.
build() {
  (cd "$repository" &&
    "${CARGO:-cargo}" build --release --workspace --message-format json-render-diagnostics "$@") |
    jq -r '.executable // empty'
}
