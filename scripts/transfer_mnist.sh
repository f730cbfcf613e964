#!/bin/sh
# Trains nine small networks on a tenth of MNIST, and draws their heat map, all in the current folder.
# The argument is MNIST's folder, if it is not to be fetched.
set -eu
data=${1:-mnist}

train() {
  name=$1
  shift
  outerbound train "$data" --count 6000 --epochs 3 --learning-rate 0.003 --attack-steps 4 \
    --out "$name.onnx" "$@"
}

train standard --method standard
train linf --method pgd --eps 0.2 --clip 0 1
train l2 --method pgd --eps 2 --norm 2 --clip 0 1
train l1 --method pgd --eps 12 --norm 1 --clip 0 1
train elastic --method pgd --eps 1 --distortion elastic
train jpeg --method pgd --eps 0.75 --distortion jpeg
train fog --method pgd --eps 0.75 --distortion fog
train snow --method pgd --eps 0.6 --distortion snow
train gabor --method pgd --eps 0.3 --distortion gabor

outerbound transfer standard.onnx linf.onnx l2.onnx l1.onnx elastic.onnx jpeg.onnx fog.onnx \
  snow.onnx gabor.onnx \
  "$data" --count 200 --steps 10 --out transfer.csv --plot transfer.png \
  --attack linf=0.025,0.05,0.1,0.15,0.2,0.3 \
  --attack l2=0.5,1,1.5,2,2.5,3 \
  --attack l1=3,6,9,12,18,24 \
  --attack elastic=0.25,0.5,0.75,1,1.5,2 \
  --attack jpeg=0.125,0.25,0.5,0.75,1,1.5 \
  --attack fog=0.125,0.25,0.5,0.75,1,1.5 \
  --attack snow=0.1,0.2,0.4,0.6,0.8,1 \
  --attack gabor=0.05,0.1,0.2,0.3,0.4,0.6
