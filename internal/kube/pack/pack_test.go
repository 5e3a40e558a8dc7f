package pack

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"
)

func random(source *rand.ChaCha8, size int) []byte {
	data := make([]byte, size)
	_, _ = source.Read(data)
	return data
}

func TestEverythingComesBackWhateverDictionaryItWasPackedWith(t *testing.T) {
	source := rand.NewChaCha8([32]byte{1})
	common, sizes := random(source, 3000), []int{0, 1, 15, 200, 5000, 70_000}
	var p Packer
	var originals [][]byte
	var packed []Bytes
	for i := range 600 {
		data := slices.Concat(common[:i*i%len(common)], random(source, sizes[i%len(sizes)]))
		originals, packed = append(originals, data), append(packed, p.Pack(data))
	}
	for i, each := range packed {
		each.Use(func(data []byte) {
			if !bytes.Equal(data, originals[i]) {
				t.Errorf("object %d came back as %d other bytes", i, len(data))
			}
		})
	}
}

func TestWhatObjectsShareIsKeptOnceUnlessItIsSecret(t *testing.T) {
	source := rand.NewChaCha8([32]byte{2})
	common := random(source, 4000)
	for _, secret := range []bool{false, true} {
		p, size := Packer{Secret: secret}, 0
		for range 100 {
			size = p.Pack(slices.Concat(common, random(source, 100))).Len()
		}
		if shared := size < 200; shared == secret {
			t.Errorf("with Secret %v, an object with 100 bytes of its own and 4,000 in common takes %d", secret, size)
		}
	}
}
