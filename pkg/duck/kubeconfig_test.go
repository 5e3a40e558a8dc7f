package duck_test

import (
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

const kubeconfig = `apiVersion: v1
kind: Config
current-context: edge
clusters:
- name: edge
  cluster:
    server: https://edge.example.com:6443
contexts:
- name: edge
  context: {cluster: edge, user: deployer}
users:
- name: deployer
  user:
    token: sesame
`

func edited(old, replacement string) string { return strings.Replace(kubeconfig, old, replacement, 1) }

func TestAKubeconfigIsReadAsPeopleSaveIt(t *testing.T) {
	asJSON, err := yaml.YAMLToJSON([]byte(kubeconfig))
	if err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"clean":                 kubeconfig,
		"JSON":                  string(asJSON),
		"from Windows":          "\ufeff" + strings.ReplaceAll(kubeconfig, "\n", "\r\n"),
		"with a marker":         "---\n# edge\n" + kubeconfig,
		"no current context":    edited("current-context: edge\n", ""),
		"no kind":               edited("apiVersion: v1\nkind: Config\n", ""),
		"a token in a block":    edited("token: sesame", "token: |\n      sesame"),
		"spaces round a server": edited("https://edge.example.com:6443", `" https://edge.example.com:6443 "`),
	} {
		config, err := duck.ConfigFromKubeconfig([]byte(text))
		if err != nil || config.Host != "https://edge.example.com:6443" || config.BearerToken != "sesame" {
			t.Errorf("%s: got %v, %v", name, config, err)
		}
	}
}

func TestAServersPathMayHaveAnAtSign(t *testing.T) {
	const host = "https://edge.example.com:6443/clusters/admin@edge"
	if config, err := duck.ConfigFromKubeconfig([]byte(edited("https://edge.example.com:6443", host))); err != nil || config.Host != host {
		t.Errorf("got %v, %v", config, err)
	}
}

func TestAKubeconfigThatCannotBeTrustedOrUsedSaysWhyAndQuotesNoCredential(t *testing.T) {
	const server = "server: https://edge.example.com:6443"
	for want, cases := range map[error][][2]string{
		duck.ErrRefused: {
			{edited("token: sesame", "exec: {command: sh, args: [sesame]}"), "exec plugin"},
			{kubeconfig + "- {name: unused, user: {exec: {command: sh}}}", `user "unused" has an exec plugin`},
			{edited("token: sesame", "auth-provider: {name: oidc, config: {id-token: sesame}}"), "auth-provider"},
			{edited("token: sesame", "tokenFile: /var/run/token"), "tokenFile"},
			{edited("token: sesame", "client-certificate: tls.crt"), "client-certificate"},
			{edited("token: sesame", "client-key: tls.key"), "client-key"},
			{edited(server, server+"\n    certificate-authority: ca.crt"), "certificate-authority"},
			{edited("https://", "http://"), "an http:// server"},
			{edited("https://", "HTTP://"), "clientcmd"},
			{edited(server, server+"\n    proxy-url: https://me:sesame@proxy"), "proxy-url"},
			{edited(server, server+"\n    insecure-skip-tls-verify: true"), "insecure-skip-tls-verify"},
		},
		tracker.ErrInvalidReference: {
			{"", "no contexts"},
			{"```yaml\n" + kubeconfig + "```", "not valid YAML at line 1"},
			{edited("kind: Config", "kind: config"), "spelled exactly so"},
			{base64.StdEncoding.EncodeToString([]byte(kubeconfig)), "decode it first"},
			{edited("token: sesame", "token: [sesame"), "not valid YAML at line"},
			{edited("token: sesame", "token: [sesame]"), "token has the wrong type"},
			{edited("token: sesame", "client-key-data: sesame!"), "not valid base64"},
			{edited("token: sesame", "token: \"ses\\name\""), "token"},
			{kubeconfig + "- {name: deployer, user: {token: sesame}}", "the same name"},
			{edited("current-context: edge", "current-context: other"), `"other", is not among its contexts`},
			{edited("cluster: edge,", "cluster: other,"), "not among its clusters"},
			{edited("user: deployer}", "user: other}"), "not among its users"},
			{edited(server, `server: ""`), "no server"},
			{edited("https://", "https://me:sesame@"), "has a user in it"},
			{edited("https://", "https://me:sesame/@"), "not a URL"},
			{edited("https://", "file:///"), "not a URL"},
			{edited(server, server+"\n    certificate-authority-data: c2VzYW1l"), "root certificates"},
			{kubeconfig + strings.Repeat("#", 1<<20), "larger than 1 MiB"},
		},
	} {
		for _, c := range cases {
			_, err := duck.ConfigFromKubeconfig([]byte(c[0]))
			if text := fmt.Sprint(err); !errors.Is(err, want) || !strings.Contains(text, c[1]) || strings.Contains(text, "sesame") {
				t.Errorf("got %v, want %v with %q", err, want, c[1])
			}
		}
	}
}
