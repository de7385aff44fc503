#!/bin/sh
# Installs what Gesso needs on Debian 12, Ubuntu 22.04 or later: to build it, or with --tests to test it too.
# With --platforms, on Debian 12 for x86-64, it adds what docs/platforms.md needs.
set -eu

packages="gcc make cmake pkg-config libjansson-dev libyaml-dev libpng-dev libjpeg-dev libwebp-dev libpcre2-dev
          libexif-dev liblcms2-dev libutf8proc-dev zlib1g-dev libvulkan-dev
          libcurl4-openssl-dev libmicrohttpd-dev nettle-dev libminizip-dev libsqlite3-dev libwslay-dev"
if [ "${1:-}" = --tests ]; then
    packages="$packages libcmocka-dev python3-venv clang-format clang-tidy nginx-light chromium-driver
              unzip mandoc zsh fish libdrm-dev mesa-vulkan-drivers"
elif [ "${1:-}" = --platforms ]; then
    packages="$packages python3-venv clang-tidy dpkg-dev m4 tcl zip debian-archive-keyring gcc-mingw-w64-x86-64-win32 wine wine64
              xvfb mesa-vulkan-drivers gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user"
fi

missing=""
for package in $packages; do
    dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing="$missing $package"
done
[ -n "$missing" ] || exit 0

[ "$(id -u)" = 0 ] && as_root="" || as_root=sudo
$as_root apt-get update -qq
# shellcheck disable=SC2086
$as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing
