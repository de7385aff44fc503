#!/bin/bash
# Times a step with the kernels of other cards, with a LoRA and with controls, beside stable-diffusion.cpp.
#
#     bench/cards.sh cuda|lora|vulkan PEER/sd-cli FOLDER
#
# It writes 60 GB of random models into FOLDER, unless they are there.
set -eu
[ $# = 3 ] || { sed -n '2,6s/^# \?//p' "$0"; exit 2; }
bench=$(dirname "$0") folder=$3 python=${PYTHON:-python3} bin=${GESSO_BIN_DIR:-build/bin}
device=$([ "$1" = vulkan ] && echo vulkan0 || echo cuda0)
ours="'$bin/sd-cli' --steps ${STEPS:-8}" peer="'$2' --diffusion-fa --steps 4"

# files FAMILY [KIND]: prints their flags.
files() {
    local kept="$folder/$1${2:-}.flags"
    [ -s "$kept" ] || "$python" "$bench/random_model.py" "$1" "$folder" ${2:-} > "$kept"
    cat "$kept"
}

# job FAMILY [TYPE]
job() {
    echo "== $*"
    flags=($(files "$@") --backend $device --sampling-method euler) prompt=lighthouse
    case $1 in
    klein) flags+=(-W 1024 -H 1024 --cfg-scale 1) ;;
    anima) flags+=(-W 1024 -H 1024 --cfg-scale 4.5) ;;
    krea2) flags+=(-W 888 -H 1184 --cfg-scale 1) ;;
    sdxl) flags+=(-W 1024 -H 1024 --cfg-scale 7) ;;
    esac
}
beside() { "$python" "$bench/beside_peer.py" --steps-only --limit "${LIMIT:-600}" "$@" -- "${flags[@]}" -p "$prompt"; }
without_matrices() { GGML_VK_DISABLE_COOPMAT=1 GGML_VK_DISABLE_COOPMAT2=1 beside "$@"; }

case $1 in
cuda)
    job sdxl
    beside "$ours" "$peer"
    flags+=($(files sdxl controls))
    beside "$ours" "$peer"
    job krea2 Q8_0
    beside "$ours --without sm90,cudnn" "$peer"
    job krea2 Q4_K
    beside "$ours" "$ours --without "{sm90\,cudnn,sm80} "$peer"
    ;;
lora)
    for name in klein anima "krea2 Q8_0"; do
        job $name
        beside "$ours"
        flags+=($(files ${name% *} lora)) prompt+="<lora:${name% *}-lora:1>"
        beside "$ours" "$peer"
    done
    ;;
vulkan)
    job klein
    beside "$ours" "$peer"
    without_matrices "$ours --without coopmat" "$peer"
    job krea2 Q8_0
    beside "$ours" "$peer"
    job krea2 Q4_K
    beside "$ours" "$peer"
    without_matrices "$ours --without coopmat" "$peer"
    ;;
*)
    echo "$1 is not cuda, lora or vulkan" >&2
    exit 2
    ;;
esac
