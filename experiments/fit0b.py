import sys; sys.path.insert(0,'experiments')
from fit0 import *
pd.set_option('display.width',200,'display.max_columns',30)
for c in C:
    e=c['ev']; e['restored']=(e['distance']-e['distance_mapped'])/(e['distance']+.15); e['lcop']=np.log1p(e['copulas']/.05); e['ldm']=np.log1p(e['distance_mapped']/.05); e['ld']=np.log1p(e['distance']/.05); e['lsh']=np.log1p(e['shapes']/.05);e['offshare']=e['rel_off']-e['reliance'];e['lmar']=np.log1p(e['margins']/.1)
FE=[f for f in C[0]['ev'] if np.std([c['ev'][f] for c in C])>0]
X0=np.array([[c['ev'][f] for f in FE] for c in C]); mu,sd=X0.mean(0),X0.std(0); X=torch.tensor(np.c_[np.ones(len(C)),(X0-mu)/sd])
sim=np.array([c['i']>=0 for c in C]); fold=np.array([zlib.crc32(c['table'].encode())%4 for c in C])
d=pd.DataFrame(dict(kind=[c['kind'] for c in C],table=[c['table'] for c in C])); nat=sim&~d.kind.str.contains('sensors|response').to_numpy()
CW=torch.tensor([.3 if k.startswith('random') and 'sens' in k else 2. if k.split()[0] in('domain','period') else 1. for k in d.kind])
def go(names,lam,harm=1.,show=False,allow=None):
    G=torch.tensor(np.array([gram(c,names) for c in C])); M=torch.tensor([[0. if n in c['P'] else -99 for n in names] for c in C])
    mask=torch.tensor([[1. if f=='1' or allow is None or f in allow.get(n,'').split() else 0 for n in names[1:]] for f in ['1']+FE])
    def ratio(W,idx):
        w=torch.softmax(torch.cat([torch.zeros(int(idx.sum()),1),X[idx]@(W*mask)],1)+M[idx],1); return torch.einsum('ci,cij,cj->c',w,G[idx],w).log()
    def fit(idx):
        W=torch.zeros(X.shape[1],len(names)-1,dtype=torch.float64); W[0]=-2; W.requires_grad_(); o=torch.optim.Adam([W],.15)
        for t in range(160):
            o.zero_grad(); r=ratio(W,idx); l=((torch.asinh(r)+harm*torch.relu(r-.03))*CW[idx]).mean()+lam*min(1,t/80)*((W[1:]**2+1e-4).sqrt()+.1*W[1:]**2).sum(); l.backward(); o.step()
        return W.detach()*mask
    r=np.zeros(len(C))
    for k in range(4): r[sim&(fold==k)]=ratio(fit(sim&(fold!=k)),sim&(fold==k)).numpy()
    W=fit(sim); r[~sim]=ratio(W,~sim).numpy(); d['r']=r
    print(lam,names[1:],f"cv {np.exp(r[sim].mean()):.3f} nat {np.exp(r[nat].mean()):.3f} harm>10% {np.mean(r[sim]>.095):.3f} field {np.exp(r[~sim].mean()):.3f}")
    globals()['WW']=pd.DataFrame(np.r_[(W[:1]-torch.tensor(mu/sd)[None]@W[1:]).numpy(),W[1:].numpy()/sd[:,None]],['1']+FE,names[1:])
    if show:
        w=pd.DataFrame(W.numpy(),['1']+FE,names[1:]); print({n:{f:round(v,1) for f,v in w[n].items() if abs(v)>.15} for n in w}); print(np.exp(d[sim].groupby('kind').r.mean()).round(2).to_dict()); print(np.exp(d[~sim].groupby('table').r.mean()).round(2).to_dict())
if __name__=='__main__':
  for lam in (3e-4,1e-3,3e-3): go(ALL,lam,show=True)
  base=['source','sensors']+(['class shares'] if sys.argv[1]=='c' else [])
  go(base,1e-3)
  for n in ALL:
    if n not in base: go(base+[n],1e-3)
def raw(allow):
    pass
