package writes

import (
	"crypto/sha256"
	"crypto/tls"
	"net/url"
	"path"
	"strings"
)

// A Peer is the server that has answered a request. An address alone says little about that,
// since a dialer or a proxy may lead anywhere.
type Peer struct {
	// Address is the host, followed by the prefix that a gateway puts before the API's paths.
	Address string
	// proof is a digest of what the server has proved by TLS, or zero.
	proof [sha256.Size]byte
}

// AddressOf returns the Address of the requests that are made under a base URL.
func AddressOf(base *url.URL) string { return address(base.Host, base.Path) }

// address cleans the prefix, as client-go does.
func address(host, prefix string) string {
	return host + strings.TrimSuffix(path.Join("/", prefix), "/")
}

// PeerAt takes the state of the connection over which the answer came, which may be nil.
func PeerAt(address string, state *tls.ConnectionState) Peer {
	p := Peer{Address: address}
	switch {
	case state == nil || len(state.PeerCertificates) == 0:
	case len(state.VerifiedChains) > 0:
		// The replicas of a server have certificates of their own, from one authority.
		chain := state.VerifiedChains[0]
		p.proof = sha256.Sum256(append([]byte(state.ServerName+"\x00"), chain[len(chain)-1].RawSubjectPublicKeyInfo...))
	default:
		p.proof = sha256.Sum256(state.PeerCertificates[0].RawSubjectPublicKeyInfo)
	}
	return p
}

func (p Peer) proved() bool { return p.proof != [sha256.Size]byte{} }

// Is reports whether both have proved to be the same server.
func (p Peer) Is(other Peer) bool { return p == other && p.proved() }

// MayBe reports whether they are at one address, and have not proved to be different servers.
func (p Peer) MayBe(other Peer) bool {
	return p == other || p.Address == other.Address && (!p.proved() || !other.proved())
}
