// Package pack compresses the objects of one kind one by one, so that each can be unpacked
// alone. Objects of a kind are much alike, so earlier ones serve as the dictionary.
package pack

import (
	"bytes"
	"sync"

	"github.com/klauspost/compress/s2"
)

// A dictionary costs tens of kilobytes, and stays as long as anything that was packed with it.
// So the first is made only once firstDictionary bytes have been put out, and another each
// time that the output has grown by growth.
const (
	firstDictionary = 32 << 10
	growth          = 8
	// A dictionary is made of the beginnings of objects that are spread over that output.
	samplesEach = 8
	sampleSize  = s2.MaxDictSize / samplesEach
)

// A Packer is safe for concurrent use, and its zero value is ready.
type Packer struct {
	// Secret keeps what is packed out of any dictionary, where it would outlive its object.
	Secret bool

	mu         sync.Mutex
	dictionary *s2.Dict
	samples    []byte
	// output counts the packed bytes. The others are the counts at which something is due.
	output, nextSample, nextDictionary int
}

// Bytes are packed data. They are immutable, and the zero value holds nothing.
type Bytes struct {
	data       []byte
	dictionary *s2.Dict
}

var buffers = sync.Pool{New: func() any { return new([]byte) }}

// Pack keeps no reference to data.
func (p *Packer) Pack(data []byte) Bytes {
	p.mu.Lock()
	dictionary := p.dictionary
	p.mu.Unlock()

	buffer := buffers.Get().(*[]byte)
	defer buffers.Put(buffer)
	if dictionary == nil {
		*buffer = s2.Encode((*buffer)[:cap(*buffer)], data)
	} else {
		*buffer = dictionary.Encode((*buffer)[:cap(*buffer)], data)
	}
	if !p.Secret {
		p.learn(data, len(*buffer))
	}
	return Bytes{bytes.Clone(*buffer), dictionary}
}

func (p *Packer) learn(data []byte, packed int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.output += packed
	p.nextDictionary = max(p.nextDictionary, firstDictionary)
	if p.output >= p.nextSample {
		p.samples = append(p.samples, data[:min(len(data), sampleSize)]...)
		p.nextSample = p.output + p.nextDictionary/samplesEach
	}
	if p.output >= p.nextDictionary {
		p.dictionary, p.samples, p.nextDictionary = s2.MakeDict(p.samples, nil), nil, p.output*growth
	}
}

// Len returns how many bytes the data takes while it is packed.
func (b Bytes) Len() int { return len(b.data) }

// Unpack returns the data, in buf if that is large enough.
func (b Bytes) Unpack(buf []byte) []byte {
	decode := s2.Decode
	if b.dictionary != nil {
		decode = b.dictionary.Decode
	}
	data, _ := decode(buf[:cap(buf)], b.data) // only the zero value fails, and gives nil
	return data
}

// Use calls read with the data, which is good only until read returns.
func (b Bytes) Use(read func(data []byte)) {
	buffer := buffers.Get().(*[]byte)
	defer buffers.Put(buffer)
	*buffer = b.Unpack(*buffer)
	read(*buffer)
}
