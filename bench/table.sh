#!/bin/bash
# Runs the jobs of docs/performance.md in Gesso and its rivals.
#
#     bench/table.sh cuda|vulkan|budget|cpu PEER/sd-cli FOLDER
#
# FOLDER has klein/, anima/, krea2/ and, for `cpu`, trimmed/ and trimmed-q8_0/. Each holds dit.*, encoder.* and
# vae.*, as safetensors or GGUF; krea2/ has both dit.safetensors in bf16 and dit.gguf in Q8_0.
set -eu
[ $# = 3 ] || { sed -n '2,7s/^# \?//p' "$0"; exit 2; }
bench=$(dirname "$0") folder=$3 python=${PYTHON:-python3} bin=${GESSO_BIN_DIR:-build/bin}
peer="'$2' --diffusion-fa" ours="'$bin/sd-cli' --backend"

# job NAME ENDING FLAG...
job() {
    echo "== $*"
    flags=(--diffusion-model "$folder/$1/dit."$2 --llm "$folder/$1/encoder."* --vae "$folder/$1/vae."*
           -p lighthouse --sampling-method euler "${@:3}")
}
klein() { job klein safetensors -W 1024 -H 1024 --steps 4 --cfg-scale 1 "$@"; }
anima() { job anima safetensors -W 1024 -H 1024 --steps 20 --cfg-scale 4.5 "$@"; }
krea2() { job krea2 safetensors -W 888 -H 1184 --steps 8 --cfg-scale 1 "$@"; }
krea2_q8_0() { job krea2 gguf -W 888 -H 1184 --steps 8 --cfg-scale 1 "$@"; }
beside() { "$python" "$bench/beside_peer.py" "$@" -- "${flags[@]}"; }

case $1 in
cuda)
    for name in klein anima krea2; do
        $name
        "$bin/gesso" bench --backend cuda0 "${flags[@]}" --repeats 7
        beside "$ours cuda0" "$peer" "$ours cuda0 --precision fast" "$ours cuda0 --without cudnn"
        "$python" "$bench/compiled_diffusers.py" $name "$folder/$name/dit.safetensors"
        $name --steps 1 -b 2
        beside "$ours cuda0" "$peer"
    done
    krea2_q8_0
    beside "$ours cuda0" "$peer" "$ours cuda0 --without int8" "$ours cuda0 --without sm80"
    ;;
vulkan)
    for name in klein anima krea2_q8_0; do
        $name --steps 3 -b 2
        beside "$ours vulkan0" "$peer" "$peer --vae-conv-direct"
        GGML_VK_DISABLE_COOPMAT=1 GGML_VK_DISABLE_COOPMAT2=1 beside "$ours vulkan0 --without coopmat" "$peer"
    done
    ;;
budget)
    for gib in 12 8 4 2; do
        krea2_q8_0 --steps 3 --max-vram $gib
        beside "$ours cuda0" "$peer --offload-to-cpu --stream-layers"
    done
    ;;
cpu)
    for name in trimmed trimmed-q8_0; do
        job $name '*' -W 512 -H 512 --steps 4 --cfg-scale 1 -t "${THREADS:-4}"
        beside "$ours cpu" "$peer --vae-conv-direct" "$ours cpu --without "{amx,bf16,avx512}
    done
    ;;
*)
    echo "$1 is not cuda, vulkan, budget or cpu" >&2
    exit 2
    ;;
esac
