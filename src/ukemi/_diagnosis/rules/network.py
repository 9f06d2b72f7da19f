"""Failures that pass: the network, overload, locks, and faults on the other side."""

from ukemi._diagnosis.rule import Rule
from ukemi._diagnosis.rules.terms import CANNOT, DECISIVE, GENERAL, HINT, LOOSE, OVER, PLAIN, SPECIFIC

_CUT = "closed|ended|terminated|interrupted|disconnected|aborted|reset|broken|cut|dropped|lost"

# fmt: off
RULES = (
    Rule("overloaded", DECISIVE,
         "high|heavy|peak demand|load|traffic; no capacity; capacity .. exceeded|unavailable;"
         "at|over|out|insufficient .. capacity; capacity exhausted & model; too many clients|connections;"
         "connection slots; queue pool limit; pool .. exhausted; 负载已饱和|负载过高|繁忙|过载|访问量过大;"
         "more traffic|requests than .. can; max .. clients|connections .. reached;"
         "degraded & function|service|model|performance; insufficient system resource & finish_reason;"
         "worker .. request limit; 负载较高|算力紧张|资源不足",
         "We are seeing high demand for this model.",
         unless="quota will reset; per day"),
    Rule("busy", DECISIVE,
         "deadlock; database|table .. locked; sqlite busy; lock wait timeout; cannot serialize access;"
         f"serialization failure; {CANNOT} get|acquire|obtain|take .. lock; another .. process ... running|using|lock;"
         "waiting .. lock; lock .. held; model .. loading; loading model|dataset; model not ready;"
         "warming|starting|waking up; cold start; database system .. shutting_down|recovery|starting;"
         "used by another process; conflict with recovery; try restarting transaction; restart transaction;"
         "while .. run .. active; already .. active run; cannot lock ref; another .. request|process ... accessing;"
         "lock timeout; scaled|scaling .. zero; conflict occurred & try again; transient transaction;"
         "page navigating; interrupted by another navigation; clusterdown|tryagain; model reloaded|unloaded;"
         "transient true; model|weights loaded .. wait; transienttransactionerror;"
         "unavailable ... still & processing|indexing|building",
         "Deadlock detected while waiting for a ShareLock.",
         unless="permission denied; error|failed .. loading model; memory; all goroutines"),
    Rule("connection", DECISIVE,
         "name resolution; name or service not known; nodename nor servname; getaddrinfo; no such host; eai again;"
         "cannot resolve host|hostname; name not resolved; cannot translate host name; enotfound;"
         "temporary failure resolving",
         "Could not resolve host: git.example.com"),
    Rule("timeout", SPECIFIC,
         "timeout .. while .. downloading|fetching; lock|statement timeout; canceling statement;"
         "no data|response|activity|output|tokens ... # s|seconds|ms|minutes; took|taking longer than;"
         "not respond|answer|complete|finish .. in_time|within; idle timeout; read timed out",
         "canceling statement due to statement timeout"),
    Rule("overloaded", SPECIFIC,
         f"overloaded; queue .. full; server|service|model|system .. busy; pending requests .. {OVER};"
         "no healthy upstream; no available workers|servers|instances|replicas; temporarily unavailable;"
         "under|scheduled maintenance; no available accounts|channels|keys|backends|nodes|capacity;"
         "saturated|congested|congestion; load shedding; circuit .. open; running hot; too many people|users;"
         "no .. backend|worker|instance|replica|node|brokers|slot|capacity available; all .. unhealthy|busy|down;"
         "preempted",
         "The engine is overloaded."),
    Rule("busy", SPECIFIC,
         "ebusy|etxtbsy|eagain; resource|device|file|llm .. busy; no slots; operation .. in progress;"
         "too many open files; execution context destroyed; emfile; still initializing|processing|indexing|starting;"
         "still loaded|loading|deploying; model|endpoint|instance|server deploying|initializing|restarting|booting;"
         "repository|file|resource|record locked",
         "Device or resource busy"),
    Rule("connection", SPECIFIC,
         "econnreset|econnrefused|econnaborted|ehostunreach|enetunreach|epipe; connection refused|reset;"
         "actively refused; socket hang up; no route host; network|host unreachable; server gone away; broken pipe;"
         "bad record mac; connection broken; connection server ... failed; server running & accepting;"
         "read only replica; connection limit reached",
         "connect ECONNREFUSED 127.0.0.1:5432"),
    Rule("stream_interrupted", GENERAL,
         f"stream|body|response|transfer .. {_CUT}; incomplete chunked|read|message|stream; premature close|end|eof;"
         "unexpected|early eof; unexpected end stream|file; hung up; peer closed; stream error|stalled;"
         "typeerror terminated; payload not completed; error decoding response body; not receive .. completed event;"
         "without .. finish_reason|message_stop; rst stream; goaway; unexpected disconnect; unexpected event order;"
         "response ended prematurely; invalid sse; no .. final|terminal .. event|chunk;"
         f"{CANNOT} parse|read|decode|process .. stream|chunk|sse|event; incomplete json segment;"
         "not receive ... stream; response|stream .. stopped|stalled|incomplete|died|broke_off;"
         "missing|no finish reason; mid stream|response; error .. sse|stream;"
         "transferencodingerror|chunkedencodingerror; stream removed|destroyed; decompressing|decompression; 中断",
         "The stream ended before the final event."),
    Rule("timeout", GENERAL,
         "timeout; etimedout|esockettimedout; deadline exceeded|expired; took too long; no response .. within|after;"
         "超时; context canceled; operation aborted|canceled & aborterror|taskcanceledexception|499; time limit;"
         f"{OVER}|within|after # s|seconds|ms & execution|latency|responding|respond|waiting;"
         "not responding|responsive; unresponsive",
         "The read operation timed out.",
         unless="timeout must|parameter; invalid .. timeout"),
    Rule("connection", GENERAL,
         f"connection|socket|transport|websocket|channel .. {_CUT}|error|failed; {_CUT} .. connection;"
         f"connect error|failed; {CANNOT} .. connect|reach|establish; network error|failure|issue|problem|changed;"
         "fetch failed; failed fetch; server|remote|client disconnected; other side closed; net err; protocol error;"
         "ssl|tls .. error|eof|handshake|alert; dial tcp; error sending request; not connected; proxy error;"
         "terminating connection; unreachable; dns; read|write error; communications link; closed resource;"
         "网络错误|连接失败|网络异常; eof; gnutls; close frame; offline; no internet; tunnel .. failed|error;"
         "address .. unavailable; cannot assign requested address; bad connection; send|recv failure;"
         f"{CANNOT} read|send|write .. request|response & body|eof|socket; upstream .. {_CUT}; client closed request;"
         "error communicating; error occurred while sending; no connection; invalid http response; err http;"
         "bad file descriptor; 连接 .. 断开|中断|重置",
         "Server disconnected without sending a response.",
         unless="parsing|scanning|syntaxerror|eoferror"),
    Rule("overloaded", GENERAL,
         "service|server|backend|upstream|provider .. unavailable; 服务不可用",
         "Service Unavailable"),
    Rule("server_error", GENERAL,
         "bad gateway; server error while processing; error .. on side|end; error occurred while processing request;"
         "transient|temporary .. error|failure|issue|problem; unexpected error during processing; unexpected token <;"
         "hash sum mismatch; mirror sync; try request again; can retry request; finish reason error; response failed;"
         "model error & 500; transient|intermittent; retryable true; can .. retried; safe retry; unexpected internal;"
         "invalid character <; expected ... html; got|received|returned .. html;"
         "error .. processing|handling|generating .. model|request & 500|502",
         "Bad Gateway"),
    Rule("overloaded", PLAIN,
         "try|retry|again|back|resend .. later|shortly|moment|soon|few_minutes|few_seconds|little_while; temporarily",
         "Not now: come back in a few minutes."),
    Rule("server_error", LOOSE,
         "internal .. error|failure; server|backend|upstream|service .. error|failure; provider returned error;"
         "server encountered|error; error occurred .. streaming|generation|inference;"
         "内部错误|服务异常|服务器错误|系统错误; something went wrong; if .. persists; outage|incident;"
         "cluster|service|server|site .. down; too much .. load|traffic;"
         f"{CANNOT} process|complete|handle|serve .. request & try_again|retry|later|time; upstream .. failed;"
         "system error; unexpected .. status|state & server|upstream; 请重试|稍候",
         "An internal error has occurred.",
         unless="400|422"),
    Rule("overloaded", LOOSE,
         "status|code .. unavailable; busy; not ready; 稍后; wait .. moment|minute|seconds|before|while|bit;"
         "resubmit; at moment; right now",
         "The index is not ready.",
         unless="400|422"),
    Rule("server_error", HINT,
         "try again; unavailable; retry request; something went wrong; unexpected|unknown error; aborted|terminated",
         "Something went wrong."),
    # What is wrong with a request comes with a 4xx. Without one, a model's failure is seldom the caller's.
    Rule("server_error", HINT,
         "stream|chunk|upstream|provider|backend|inference|server|worker|response & error|failed|invalid|no|not;"
         "api error",
         "The provider failed.", only="model"),
)
# fmt: on
