// Package pack compresses the objects of one kind one by one, so that each can be unpacked
// alone. Objects of a kind are much alike, so earlier ones serve as the dictionary.
package pack

import (
	"bytes"
	"sync"

	"github.com/klauspost/compress/zstd"
)

// A dictionary costs tens of kilobytes, and stays as long as anything that was packed with it.
// So the first is made only once firstDictionary bytes have been put out, and another each
// time that the output has grown by growth.
const (
	firstDictionary = 32 << 10
	growth          = 8
	// A dictionary is made of the beginnings of objects that are spread over that output.
	samplesEach = 8
	sampleSize  = 8 << 10
)

// A Packer is safe for concurrent use, and its zero value is ready.
type Packer struct {
	// Secret keeps what is packed out of any dictionary, where it would outlive its object.
	Secret bool

	mu         sync.Mutex
	dictionary *dictionary
	samples    []byte
	// output counts the packed bytes. The others are the counts at which something is due.
	output, nextSample, nextDictionary int
}

// Bytes are packed data. They are immutable, and the zero value holds nothing.
type Bytes struct {
	data       []byte
	dictionary *dictionary
}

// Plain returns a copy of data as it is, for where compressing it would not pay.
func Plain(data []byte) Bytes { return Bytes{data: bytes.Clone(data)} }

var buffers = sync.Pool{New: func() any { return new([]byte) }}

// Pack keeps no reference to data.
func (p *Packer) Pack(data []byte) Bytes {
	p.mu.Lock()
	if p.dictionary == nil {
		p.dictionary = &dictionary{}
	}
	d := p.dictionary
	p.mu.Unlock()

	buffer := buffers.Get().(*[]byte)
	defer buffers.Put(buffer)
	*buffer = d.encode(data, (*buffer)[:0])
	if !p.Secret {
		p.learn(data, len(*buffer))
	}
	return Bytes{bytes.Clone(*buffer), d}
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
		p.dictionary, p.samples, p.nextDictionary = &dictionary{content: p.samples}, nil, p.output*growth
	}
}

// Len returns how many bytes the data takes while it is packed.
func (b Bytes) Len() int { return len(b.data) }

// Unpack returns the data, in buf if that is large enough.
func (b Bytes) Unpack(buf []byte) []byte {
	if b.dictionary == nil {
		return append(buf[:0], b.data...)
	}
	return b.dictionary.decode(b.data, buf[:0])
}

// Use calls read with the data, which is good only until read returns.
func (b Bytes) Use(read func(data []byte)) {
	buffer := buffers.Get().(*[]byte)
	defer buffers.Put(buffer)
	*buffer = b.Unpack(*buffer)
	read(*buffer)
}

// A dictionary pools its encoders and decoders, which take a megabyte each, so that an idle kind holds none.
// Not even an empty one is shared between Packers: those hold channels, which cannot leave a synctest bubble.
type dictionary struct {
	content            []byte
	encoders, decoders sync.Pool
}

// The constructors below fail only for invalid options, and decoding only for bytes that were not encoded here.

func (d *dictionary) encode(data, into []byte) []byte {
	encoder, pooled := d.encoders.Get().(*zstd.Encoder)
	if !pooled {
		options := []zstd.EOption{
			zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1), zstd.WithEncoderCRC(false),
			zstd.WithWindowSize(2 * samplesEach * sampleSize), zstd.WithLowerEncoderMem(true),
		}
		if d.content != nil {
			options = append(options, zstd.WithEncoderDictRaw(1, d.content))
		}
		encoder, _ = zstd.NewWriter(nil, options...)
	}
	defer d.encoders.Put(encoder)
	return encoder.EncodeAll(data, into)
}

func (d *dictionary) decode(packed, into []byte) []byte {
	decoder, pooled := d.decoders.Get().(*zstd.Decoder)
	if !pooled {
		decoder, _ = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderDictRaw(1, d.content))
	}
	defer d.decoders.Put(decoder)
	data, _ := decoder.DecodeAll(packed, into)
	return data
}
