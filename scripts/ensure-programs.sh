#!/bin/sh
# Usage: ensure-programs.sh PROGRAM...   where each is chromium, clang, firefox or node.
# Install the missing ones from Debian's packages as root, or else say how.

has() {
    for command in "$@"; do
        command -v "$command" >/dev/null && return 0
    done
    return 1
}

packages=
for program in "$@"; do
    case $program in
        chromium) has "$CHROMIUM" chromium chromium-browser google-chrome || packages="$packages chromium fonts-dejavu-core" ;;
        clang) has clang || packages="$packages clang" ;;
        firefox) has "$FIREFOX" firefox-esr firefox || packages="$packages firefox-esr" ;;
        node) has npm || packages="$packages nodejs npm" ;;
    esac
done

[ -z "$packages" ] && exit 0
if [ "$(id -u)" = 0 ] && has apt-get; then
    echo "Installing$packages."
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $packages >/dev/null && exit 0
fi
echo "Some programs are missing. On Debian, install them with:"
echo "    sudo apt-get update && sudo apt-get install -y$packages"
