package shape

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// A Decoder reads the responses about one kind. The Objects that come of them
// share no memory with what they were read from.
//
// An object that does not fit a shape is no error of decoding: see Object.Err.
// Errors wrap the reader's own error, io.ErrUnexpectedEOF for a response that
// was cut short, or ErrGarbled. An error of the caller's function comes back as
// it is.
type Decoder struct {
	// AnyDepth lets a stream or a list hold objects nested as deep as the server
	// allows, which are otherwise ErrGarbled. It makes decoding half again as slow.
	AnyDepth bool

	format           Format
	gvk              schema.GroupVersionKind
	apiVersion, kind string
}

// NewDecoder returns a Decoder for the responses to requests for a format. kind
// stands in for the apiVersion and kind that metadata and the items of a built-in
// kind's list lack, so that an object is the same however it came.
func NewDecoder(format Format, kind schema.GroupVersionKind) *Decoder {
	d := &Decoder{format: format, gvk: kind}
	d.apiVersion, d.kind = kind.ToAPIVersionAndKind()
	return d
}

// Object hands one JSON object to use.
func (d *Decoder) Object(data []byte, use func(*Raw) error) error {
	s := borrow()
	defer s.release()
	dec := s.over(data)
	raw, err := d.read(s, dec)
	if err == nil {
		err = atEnd(dec)
	}
	if err != nil {
		return garbled(err)
	}
	return use(raw)
}

// Single hands the response to a GET to use.
func (d *Decoder) Single(body io.Reader, contentType string, use func(*Raw) error) error {
	data, err := io.ReadAll(io.LimitReader(body, maxFrame+1))
	switch {
	case err != nil:
		return fmt.Errorf("reading the response: %w", err)
	case len(data) > maxFrame:
		return garbled(errOversized)
	case !isProtobuf(contentType):
		return d.Object(data, use)
	}
	s := borrow()
	defer s.release()
	raw, err := d.protoObject(s, data)
	if err != nil {
		return garbled(err)
	}
	return use(raw)
}

// List reads one page of a list, holding one item at a time. After an error,
// the items passed to each are not the whole page.
func (d *Decoder) List(body io.Reader, contentType string, each func(*Raw) error) (metav1.ListMeta, error) {
	s := borrow()
	defer s.release()
	s.open(d.guard(body, contentType))
	read := d.jsonList
	if isProtobuf(contentType) {
		read = d.protoList
	}
	var stopped error
	meta, err := read(s, func(raw *Raw) error {
		stopped = each(raw)
		return stopped
	})
	if err != nil {
		return metav1.ListMeta{}, cmp.Or(stopped, s.in.explain(err))
	}
	return meta, nil
}

func (d *Decoder) jsonList(s *scratch, each func(*Raw) error) (metav1.ListMeta, error) {
	var meta metav1.ListMeta
	var kind []byte
	var hasItems bool
	dec := &s.stream
	err := members(dec, "the list", func(name []byte) error {
		switch string(name) {
		case "kind":
			return readText(dec, &kind, "kind")
		case "metadata":
			value, err := dec.ReadValue()
			if err != nil {
				return err
			}
			return json.Unmarshal(value, &meta, likeAPIMachinery)
		case "items":
			if hasItems = true; dec.PeekKind() == 'n' {
				break
			}
			return elements(dec, "items", func() error {
				s.in.startFrame()
				raw, err := d.read(s, dec)
				if err != nil {
					return err
				}
				return each(raw)
			})
		}
		return skip(dec)
	})
	if err != nil {
		return meta, err
	}
	// An aggregated server may leave out the items of an empty list.
	if !hasItems && string(kind) != d.kind+"List" && string(kind) != partialListKind {
		return meta, fmt.Errorf("want a list, got kind %.64q", kind)
	}
	return meta, atEnd(dec)
}

// read reads the object that dec is at. It leaves in s.doc a copy of it that
// lacks apiVersion, kind and managedFields.
func (d *Decoder) read(s *scratch, dec *jsontext.Decoder) (*Raw, error) {
	start := dec.InputOffset()
	if err := s.scan(dec, d.format == OnlyMetadata); err != nil {
		return nil, err
	}
	return d.rawOf(s, int(dec.InputOffset()-start), nil)
}

func (d *Decoder) rawOf(s *scratch, size int, protobuf []byte) (*Raw, error) {
	identity, err := s.identity()
	if err != nil {
		return nil, err
	}
	s.raw = Raw{identity: identity, size: size, decoder: d, scratch: s, protobuf: protobuf}
	return &s.raw, nil
}

func atEnd(dec *jsontext.Decoder) error {
	if _, err := dec.ReadToken(); err != io.EOF { //nolint:errorlint // only a bare EOF is a clean end
		return errors.New("text follows the JSON value")
	}
	return nil
}

func isProtobuf(contentType string) bool { return strings.HasPrefix(contentType, mediaProtobuf) }
