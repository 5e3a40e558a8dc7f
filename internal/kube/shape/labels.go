package shape

import (
	"bytes"
	"encoding/binary"
	"iter"
	"slices"
	"unique"
)

// Labels is an immutable label set that satisfies apimachinery's labels.Labels.
// Equal sets share their memory and compare equal with ==. The zero value is
// the empty set.
type Labels struct {
	// encoded holds keys and values in key order, each after its length as a
	// uvarint.
	encoded unique.Handle[string]
}

// NewLabels returns the set that holds m's entries.
func NewLabels(m map[string]string) Labels {
	s := borrow()
	defer scratches.Put(s) // it has read nothing, so there is nothing to release
	b := &s.labels
	b.reset()
	for key, value := range m {
		addLabel(b, key, value)
	}
	return b.build()
}

// All yields the labels in key order.
func (l Labels) All() iter.Seq2[string, string] {
	return func(yield func(string, string) bool) {
		if l == (Labels{}) {
			return
		}
		for rest := l.encoded.Value(); rest != ""; {
			var key, value string
			key, rest = cutSized(rest)
			value, rest = cutSized(rest)
			if !yield(key, value) {
				return
			}
		}
	}
}

// Equal reports whether the set holds exactly m's entries.
func (l Labels) Equal(m map[string]string) bool {
	n := 0
	for key, value := range l.All() {
		if other, has := m[key]; !has || other != value {
			return false
		}
		n++
	}
	return n == len(m)
}

// Lookup returns a label's value, and whether it is set.
func (l Labels) Lookup(label string) (string, bool) {
	for key, value := range l.All() {
		if key == label {
			return value, true
		}
	}
	return "", false
}

// Has reports whether a label is set.
func (l Labels) Has(label string) bool {
	_, ok := l.Lookup(label)
	return ok
}

// Get returns a label's value, or "".
func (l Labels) Get(label string) string {
	value, _ := l.Lookup(label)
	return value
}

func cutSized(s string) (text, rest string) {
	size := 0
	for i := 0; ; i++ {
		size |= int(s[i]&0x7f) << (7 * i)
		if s[i] < 0x80 {
			return s[i+1 : i+1+size], s[i+1+size:]
		}
	}
}

// A labelBuilder collects labels in any order, in buffers that it reuses.
type labelBuilder struct {
	text    []byte
	pairs   []labelPair
	encoded []byte
	// last is the set last built. The neighbours in a list often have the same.
	last Labels
}

// A labelPair holds offsets into labelBuilder.text.
type labelPair struct{ key, value, end int }

func (b *labelBuilder) reset() { b.text, b.pairs = b.text[:0], b.pairs[:0] }

func addLabel[Text string | []byte](b *labelBuilder, key, value Text) {
	start := len(b.text)
	b.text = append(append(b.text, key...), value...)
	b.pairs = append(b.pairs, labelPair{key: start, value: start + len(key), end: len(b.text)})
}

func (b *labelBuilder) build() Labels {
	if len(b.pairs) == 0 {
		return Labels{}
	}
	byKey := func(p, q labelPair) int { return bytes.Compare(b.text[p.key:p.value], b.text[q.key:q.value]) }
	slices.SortStableFunc(b.pairs, byKey)
	b.encoded = b.encoded[:0]
	for i, p := range b.pairs {
		if i+1 < len(b.pairs) && byKey(p, b.pairs[i+1]) == 0 {
			continue // the last of a repeated key wins, as in a map
		}
		b.encoded = appendSized(appendSized(b.encoded, b.text[p.key:p.value]), b.text[p.value:p.end])
	}
	if b.last == (Labels{}) || b.last.encoded.Value() != string(b.encoded) {
		b.last = Labels{encoded: unique.Make(string(b.encoded))}
	}
	return b.last
}

func appendSized(dst, text []byte) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(text))), text...)
}
