package shape

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

// Field numbers from apimachinery's generated.proto files. The generated
// decoders would allocate the annotations and managedFields that we drop.
const (
	envelopeType, envelopeBody = 1, 2 // runtime.Unknown
	typeKind                   = 2    // runtime.TypeMeta
	eventType, eventObject     = 1, 2 // WatchEvent
	extensionRaw               = 1    // runtime.RawExtension
	objectMeta                 = 1    // every object
	listMeta, listItem         = 1, 2 // every list
	entryKey, entryValue       = 1, 2 // an entry of a map

	metaName, metaNamespace, metaUID, metaVersion, metaLabels = 1, 3, 5, 6, 11 // ObjectMeta
)

const protoMagic = "k8s\x00"

var (
	errNoMagic       = errors.New("not Kubernetes protobuf")
	errNotAskedFor   = errors.New("the server sent protobuf where JSON was asked for")
	errMalformedList = errors.New("malformed protobuf list")
)

// fields calls each for every length-delimited field of a message.
func fields(message []byte, each func(number protowire.Number, value []byte) error) error {
	for len(message) > 0 {
		number, wireType, n := protowire.ConsumeTag(message)
		if n < 0 {
			return protowire.ParseError(n)
		}
		message = message[n:]
		if n = protowire.ConsumeFieldValue(number, wireType, message); n < 0 {
			return protowire.ParseError(n)
		}
		if wireType == protowire.BytesType {
			value, _ := protowire.ConsumeBytes(message)
			if err := each(number, value); err != nil {
				return err
			}
		}
		message = message[n:]
	}
	return nil
}

// pair returns fields 1 and 2 of a message, which is all that most here have.
func pair(message []byte) (numbered [3][]byte, err error) {
	err = fields(message, func(number protowire.Number, value []byte) error {
		if int(number) < len(numbered) {
			numbered[number] = value
		}
		return nil
	})
	return numbered, err
}

// unwrap returns the message in an envelope, which must be of the given kind.
func unwrap(data []byte, kind string) ([]byte, error) {
	data, ok := bytes.CutPrefix(data, []byte(protoMagic))
	if !ok {
		return nil, errNoMagic
	}
	envelope, err := pair(data)
	if err != nil {
		return nil, err
	}
	return envelope[envelopeBody], checkKind(envelope[envelopeType], kind)
}

func checkKind(typeMeta []byte, want string) error {
	got, err := pair(typeMeta)
	if err == nil && string(got[typeKind]) != want {
		err = fmt.Errorf("want %s, got kind %.64q", want, got[typeKind])
	}
	return err
}

// protoKind is the kind that the envelopes of the decoder's format name.
func (d *Decoder) protoKind() string {
	if d.format == OnlyMetadata {
		return partialKind
	}
	return d.kind
}

func (d *Decoder) protoObject(s *scratch, data []byte) (*Raw, error) {
	message, err := unwrap(data, d.protoKind())
	if err != nil {
		return nil, err
	}
	return d.protoMessage(s, message)
}

func (d *Decoder) protoMessage(s *scratch, message []byte) (*Raw, error) {
	if d.format == JSON {
		return nil, errNotAskedFor
	}
	partial, err := pair(message)
	if err != nil {
		return nil, err
	}
	s.startObject()
	err = fields(partial[objectMeta], func(number protowire.Number, value []byte) error {
		switch number {
		case metaName:
			s.name = append(s.name[:0], value...)
		case metaNamespace:
			s.namespace = append(s.namespace[:0], value...)
		case metaUID:
			s.uid = append(s.uid[:0], value...)
		case metaVersion:
			s.version = append(s.version[:0], value...)
		case metaLabels:
			entry, err := pair(value)
			addLabel(&s.labels, entry[entryKey], entry[entryValue])
			return err
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return d.rawOf(s, len(message), message)
}

// readFrame returns the next size bytes of s.in, good until the next read.
func (s *scratch) readFrame(size uint64) ([]byte, error) {
	if size > maxFrame {
		return nil, errOversized
	}
	s.in.startFrame()
	s.frame = slices.Grow(s.frame[:0], int(size))[:size]
	_, err := io.ReadFull(&s.in, s.frame)
	return s.frame, err
}

func (d *Decoder) protoEvent(s *scratch) (Event, *metav1.Status, error) {
	t, data, err := s.readProtoEvent()
	event := Event{Type: t}
	switch {
	case err != nil:
	case isChange(t):
		event.Raw, err = d.protoObject(s, data)
	case t == watch.Bookmark:
		var partial metav1.PartialObjectMetadata
		if data, err = unwrap(data, d.protoKind()); err == nil {
			err = partial.Unmarshal(data)
		}
		event = bookmark(&partial)
	case t == watch.Error:
		var status metav1.Status
		if data, err = unwrap(data, "Status"); err == nil {
			err = status.Unmarshal(data)
		}
		return event, &status, err
	default:
		err = unknownType(t)
	}
	return event, nil, err
}

// readProtoEvent reads a WatchEvent, which follows its big-endian length and
// has no envelope, though the object in it has.
func (s *scratch) readProtoEvent() (watch.EventType, []byte, error) {
	frame, err := s.readFrame(4)
	if err != nil {
		return "", nil, err
	}
	if frame, err = s.readFrame(uint64(binary.BigEndian.Uint32(frame))); err != nil {
		return "", nil, err
	}
	event, err := pair(frame)
	if err != nil {
		return "", nil, err
	}
	extension, err := pair(event[eventObject])
	return watch.EventType(s.strings.intern(event[eventType])), extension[extensionRaw], err
}

// protoList reads field by field, because a server may ignore the page size.
func (d *Decoder) protoList(s *scratch, each func(*Raw) error) (meta metav1.ListMeta, err error) {
	if magic, err := s.readFrame(uint64(len(protoMagic))); err != nil || string(magic) != protoMagic {
		return meta, errNoMagic
	}
	number, value, _, err := s.readField()
	if err != nil || number != envelopeType {
		return meta, errors.Join(errMalformedList, err)
	}
	if err := checkKind(value, d.protoKind()+"List"); err != nil {
		return meta, err
	}
	number, left, _, err := s.readFieldHead()
	if err != nil || number != envelopeBody {
		return meta, errors.Join(errMalformedList, err)
	}
	for left > 0 {
		number, value, size, err := s.readField()
		if err != nil {
			return meta, err
		}
		if size > left {
			return meta, errMalformedList
		}
		left -= size
		switch number {
		case listMeta:
			err = meta.Unmarshal(value)
		case listItem:
			var raw *Raw
			if raw, err = d.protoMessage(s, value); err == nil {
				err = each(raw)
			}
		}
		if err != nil {
			return meta, err
		}
	}
	// The envelope ends with two empty fields. Reading them frees the connection.
	_, err = io.Copy(io.Discard, &s.in)
	return meta, err
}

// readFieldHead reads the tag and the length of a length-delimited field, and
// says how many bytes they took.
func (s *scratch) readFieldHead() (number protowire.Number, length, size uint64, err error) {
	tag, err := binary.ReadUvarint(&s.in)
	if err != nil {
		return 0, 0, 0, err
	}
	number, wireType := protowire.DecodeTag(tag)
	if wireType != protowire.BytesType {
		return 0, 0, 0, errMalformedList
	}
	length, err = binary.ReadUvarint(&s.in)
	return number, length, uint64(protowire.SizeVarint(tag) + protowire.SizeVarint(length)), err
}

func (s *scratch) readField() (number protowire.Number, value []byte, size uint64, err error) {
	number, length, size, err := s.readFieldHead()
	if err == nil {
		value, err = s.readFrame(length)
	}
	return number, value, size + length, err
}
