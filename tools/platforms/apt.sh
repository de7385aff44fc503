# shellcheck shell=sh
# An apt of its own for Debian 12's last point release. It needs no root and installs nothing, and checks what it
# fetches against Debian's signatures. The scripts beside this one source it.

# apt_start FOLDER deb|deb-src ARCHITECTURE
apt_start() {
    apt_folder=$1 apt_architecture=$3
    mkdir -p "$1/lists/partial" "$1/archives/partial"
    : > "$1/status"
    echo "$2 [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] http://deb.debian.org/debian bookworm main" \
        > "$1/sources.list"
    own_apt update --error-on=any
}

own_apt() {
    apt-get -qq -o Dir::Etc::SourceList="$apt_folder/sources.list" -o Dir::Etc::SourceParts=- \
        -o Dir::State="$apt_folder" -o Dir::State::Status="$apt_folder/status" -o Dir::Cache="$apt_folder" \
        -o APT::Architecture="$apt_architecture" -o APT::Architectures="$apt_architecture" \
        -o APT::Sandbox::User="$(id -un)" -o Acquire::Languages=none -o Debug::NoLocking=true "$@"
}
