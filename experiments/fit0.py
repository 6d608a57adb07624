import sys,pickle,numpy as np,torch,pandas as pd,zlib
torch.set_num_threads(1)
C=pickle.load(open(f'experiments/zero_{sys.argv[1]}.pkl','rb'))
for c in C: c['P']['mean']=np.tile(c['mean'],(len(c['Y']),1))
ALL=sorted({n for c in C for n in c['P']},key=lambda n:n!='source'); FE=list(C[0]['ev'])
def gram(c,names):
    E=np.array([(c['P'].get(n,c['P']['source'])-c['Y']).ravel() for n in names]); G=E@E.T; return G/G[0,0]
def run(names,feats,lam=2e-3,harm=2.,show=False):
    G=torch.tensor(np.array([gram(c,names) for c in C])); X=torch.tensor([[1.]+[c['ev'][f] for f in feats] for c in C],dtype=torch.float64)
    M=torch.tensor([[0. if n in c['P'] else -99 for n in names] for c in C]); sim=np.array([c['i']>=0 for c in C]); fold=np.array([zlib.crc32(c['table'].encode())%3 for c in C])
    def ratio(W,idx):
        w=torch.softmax(torch.cat([torch.zeros(int(idx.sum()),1),X[idx]@W],1)+M[idx],1); return torch.einsum('ci,cij,cj->c',w,G[idx],w).log()
    def fit(idx):
        W=torch.zeros(X.shape[1],len(names)-1,dtype=torch.float64); W[0]=-2; W.requires_grad_(); o=torch.optim.LBFGS([W],max_iter=150,line_search_fn='strong_wolfe')
        def cl():
            o.zero_grad(); r=ratio(W,idx); l=(torch.asinh(r)+harm*torch.relu(r-.03)).mean()+lam*.1*(W[1:]**2).sum()+1e-5*(W[0]**2).sum(); l.backward(); return l
        o.step(cl); return W.detach()
    r=np.zeros(len(C))
    for k in range(3): r[sim&(fold==k)]=ratio(fit(sim&(fold!=k)),sim&(fold==k)).numpy()
    W=fit(sim); r[~sim]=ratio(W,~sim).numpy()
    d=pd.DataFrame(dict(r=r,kind=[c['kind'] for c in C],table=[c['table'] for c in C])); nat=sim&~d.kind.str.contains('sensors|response')
    s=f"cv {np.exp(r[sim].mean()):.3f} nat {np.exp(r[nat].mean()):.3f} harm>10% {np.mean(r[sim]>.095):.3f} field {np.exp(r[~sim].mean()):.3f}"
    if show:
        print(pd.DataFrame(W.numpy(),['1']+feats,names[1:]).round(1)); print(np.exp(d[sim].groupby('kind').r.mean()).round(2).to_dict()); print(np.exp(d[~sim].groupby('table').r.mean()).round(2).to_dict())
        print('alone',{n:round(float(G[nat.to_numpy(),j,j].log().mean().exp()),2) for j,n in enumerate(names)})
    return s
if __name__=='__main__':
    print(run(ALL,FE,show=True))
    for n in ALL[1:]: print('-',n,run([a for a in ALL if a!=n],FE))
    for f in FE: print('-',f,run(ALL,[a for a in FE if a!=f]))
