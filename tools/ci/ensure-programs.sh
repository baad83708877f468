#!/bin/sh
# Usage: ensure-programs.sh PROGRAM...   where each is chromium, clang, clang-19, firefox, node, radv or wine.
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
        clang-19) has "$CLANG" clang-19 || packages="$packages clang-19" ;;
        firefox) has "$FIREFOX" firefox-esr firefox || packages="$packages firefox-esr" ;;
        node) has npm || packages="$packages nodejs npm" ;;
        radv)
            has cc && [ -e /usr/include/vulkan/vk_icd.h ] && ls /usr/share/vulkan/icd.d/radeon_* >/dev/null 2>&1 ||
                packages="$packages gcc libc6-dev libvulkan-dev mesa-vulkan-drivers" ;;
        wine)
            has "$WINE" wine64 /usr/lib/wine/wine64 wine || packages="$packages wine64"
            has x86_64-w64-mingw32-gcc || packages="$packages gcc-mingw-w64-x86-64-win32" ;;
    esac
done

[ -z "$packages" ] && exit 0
if [ "$(id -u)" = 0 ] && has apt-get; then
    echo "Installing$packages."
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq -o DPkg::Lock::Timeout=600 --no-install-recommends $packages \
        >/dev/null && exit 0
fi
echo "Some programs are missing. On Debian, install them with:"
echo "    sudo apt-get update && sudo apt-get install -y$packages"
