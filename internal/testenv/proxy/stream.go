package proxy

import (
	"bufio"
	"context"
	"encoding/binary"
	"io"
	"net/http"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
)

// prefixSize is the size of the length before each protobuf frame.
const prefixSize = 4

// A stream is a watch's body, passed on frame by frame.
type stream struct {
	io.Closer
	ctx      context.Context
	source   *bufio.Reader
	protobuf bool
	strike   func(frame []byte) (Fault, bool)

	pending []byte
	ended   bool
}

func newStream(ctx context.Context, response *http.Response, strike func([]byte) (Fault, bool)) *stream {
	return &stream{
		Closer: response.Body, ctx: ctx, source: bufio.NewReader(response.Body), strike: strike,
		protobuf: strings.HasPrefix(response.Header.Get("Content-Type"), runtime.ContentTypeProtobuf),
	}
}

func (s *stream) Read(p []byte) (int, error) {
	for len(s.pending) == 0 {
		if s.ended {
			return 0, io.EOF
		}
		frame, err := s.nextFrame()
		if s.ctx.Err() != nil {
			return 0, io.EOF // EndWatches, or the caller has left
		}
		if err != nil {
			return 0, err
		}
		if fault, ok := s.strike(frame); ok {
			frame, s.ended = fault.rewrite(frame), fault.ends
		}
		s.pending = frame
	}
	n := copy(p, s.pending)
	s.pending = s.pending[n:]
	return n, nil
}

func (s *stream) nextFrame() ([]byte, error) {
	if !s.protobuf {
		return s.source.ReadBytes('\n')
	}
	prefix, err := s.source.Peek(prefixSize)
	if err != nil {
		return nil, err
	}
	frame := make([]byte, prefixSize+binary.BigEndian.Uint32(prefix))
	_, err = io.ReadFull(s.source, frame)
	return frame, err
}
