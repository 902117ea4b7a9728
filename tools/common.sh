# Shared by the scripts in this folder, which source it from the top of the checkout.

# Prints the comment at the top of the calling script.
usage() {
  sed -n '2,/^[^#]/s/^# \?//p' "tools/$(basename "$0")" >&2
  exit 2
}

as_root() {
  if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

is_installed() { dpkg-query -W -f '${Status}' "$1" 2>/dev/null | grep -q 'ok installed'; }

install_packages() {
  if ! command -v apt-get >/dev/null; then
    echo "This script knows Debian and Ubuntu only. Install the equivalents of: $*" >&2
    exit 2
  fi
  local missing=() package
  for package in "$@"; do
    is_installed "$package" || missing+=("$package")
  done
  [ "${#missing[@]}" -gt 0 ] || return 0
  as_root apt-get update -qq
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

# Each is PACKAGE or PACKAGE:UNIT,UNIT. The tests start their own, so one that is new here is not left running.
install_servers() {
  local server units=()
  for server in "$@"; do
    is_installed "${server%:*}" || mapfile -t -O "${#units[@]}" units < <(tr , '\n' <<<"${server#*:}")
  done
  install_packages "${@%:*}"
  [ "${#units[@]}" = 0 ] || [ ! -d /run/systemd/system ] || as_root systemctl disable --now "${units[@]}"
}
